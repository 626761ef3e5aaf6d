//go:build linux

package wrapper

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

func TestADeletionWaitsForAllWhoJoinTheShim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := newRig(t), time.Now()
		const last = joinTimeout / 2
		for _, delay := range []time.Duration{last / 2, last} {
			release, err := KeepShim(r.folder)
			must(t, err)
			time.AfterFunc(delay, release)
		}
		awaitJoiners(r.folder)
		if waited := time.Since(began); waited < last || waited > last+joinPoll {
			t.Errorf("it waited %v, want %v", waited, last)
		}
		release, err := KeepShim(r.folder)
		must(t, err)
		release()
	})
}

func TestAJoinerThatHangsOnlyDelaysADeletion(t *testing.T) {
	r := newRig(t)
	release, err := KeepShim(r.folder)
	must(t, err)
	defer release()
	began := time.Now()
	r.wantRun("delete")
	if waited := time.Since(began); waited < joinTimeout {
		t.Errorf("it waited %v, want %v", waited, joinTimeout)
	}
}

func TestAShimThatIsGoingCannotBeKept(t *testing.T) {
	r := newRig(t)
	deletion, err := lockContainer(r.folder, unix.LOCK_EX)
	must(t, err)
	defer deletion.Close()
	if _, err := KeepShim(r.folder); !errors.Is(err, unix.EWOULDBLOCK) {
		t.Errorf("during a deletion: got %v, want %v", err, unix.EWOULDBLOCK)
	}
	must(t, r.folder.Remove())
	if _, err := KeepShim(r.folder); !errors.Is(err, unix.ENOENT) {
		t.Errorf("after a removal: got %v, want %v", err, unix.ENOENT)
	}
}
