package calls

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestLocksExcludeHonourContextsAndLeaveNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l Locks
		try := func(key string, mode LockMode, want error) func() {
			t.Helper()
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			held, release, ended := make(chan error), make(chan error), make(chan error)
			go func() { ended <- l.With(ctx, key, mode, func() error { held <- nil; return <-release }) }()
			var err error
			select {
			case err = <-held:
			case err = <-ended:
			}
			if !errors.Is(err, want) {
				t.Fatalf("%s in mode %d: got %v, want %v", key, mode, err, want)
			}
			return func() { close(release); <-ended }
		}
		first, second := try("pod", Shared, nil), try("pod", Shared, nil)
		try("pod", Exclusive, context.DeadlineExceeded)
		try("other", Exclusive, nil)()
		first()
		second()
		sole := try("pod", Exclusive, nil)
		try("pod", Shared, context.DeadlineExceeded)
		sole()
		if len(l.byKey.Clone()) > 0 {
			t.Errorf("left behind: %v", l.byKey.Clone())
		}
	})
}
