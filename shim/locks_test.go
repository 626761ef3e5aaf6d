package shim

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestLocksExcludeHonourContextsAndLeaveNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l locks
		try := func(key string, mode lockMode, want error) func() {
			t.Helper()
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			release, err := l.acquire(ctx, key, mode)
			if !errors.Is(err, want) {
				t.Fatalf("%s in mode %d: got %v, want %v", key, mode, err, want)
			}
			return release
		}
		first, second := try("pod", shared, nil), try("pod", shared, nil)
		try("pod", exclusive, context.DeadlineExceeded)
		try("other", exclusive, nil)()
		first()
		second()
		sole := try("pod", exclusive, nil)
		try("pod", shared, context.DeadlineExceeded)
		sole()
		if len(l.byKey) > 0 {
			t.Errorf("left behind: %v", l.byKey)
		}
	})
}
