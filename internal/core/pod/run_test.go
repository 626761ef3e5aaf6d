package pod

import (
	"context"
	"strings"
	"testing"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/calls"
	pb "github.com/dockshim/dockshim/proto"
)

func TestAPanicInRunIsUndone(t *testing.T) {
	for _, at := range []string{"create", "start", "add", "added"} {
		w := newWorld(t)
		w.step = func(name string) error {
			if name == at {
				panic(at)
			}
			return nil
		}
		func() {
			defer func() {
				if recover() != at {
					t.Errorf("no panic at %s", at)
				}
			}()
			_, _ = w.store.Run(t.Context(), request("1", 0), empty{})
		}()
		w.wantNothingLeft()
		w.step = nil
		_, err := w.store.Run(t.Context(), request("1", 0), empty{}) // The lock is free again.
		w.must(err)
	}
}

// containerd refuses the name too. The kubelet finds the sandbox in its next list, so it must be whole.
func TestARunThatOutlivesItsDeadlineStandsAndIsNotMadeTwice(t *testing.T) {
	w, r := newWorld(t), request("1", 0)
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	w.step = func(name string) error {
		if name == "added" {
			giveUp()
		}
		return nil
	}
	id, err := w.store.Run(ctx, r, empty{})
	w.must(err)
	if _, err := w.store.Run(t.Context(), r, empty{}); !errdefs.IsAlreadyExists(err) || !strings.Contains(err.Error(), id) {
		t.Errorf("the second call gave %v", err)
	}
	if pods := w.store.All(); len(pods) != 1 || pods[0].Status().GetNetwork().GetIp() != w.leases[id] || len(w.leases) != 1 {
		t.Errorf("the pods are %+v, and the leases %v", pods, w.leases)
	}
}

func TestNothingJoinsAPodUntilItsHolderWasSeen(t *testing.T) {
	w := newWorld(t)
	id, err := w.store.Run(t.Context(), request("1", 0), empty{})
	w.must(err)
	w.store.Amend(id, func(record *pb.SandboxRecord) { record.Placement = nil }) // As release 8f345a0 wrote it.
	w.store.Observe(id, unconfirmed(w.holders[id]))
	if p := w.store.Get(id); !p.Ready() || !errdefs.IsUnavailable(p.RequireReady()) {
		t.Errorf("ready: %v; for a container: %v", p.Ready(), p.RequireReady())
	}
	p, unlock, err := w.store.Lock(t.Context(), id, calls.Shared)
	w.must(err)
	defer unlock()
	if p.Placement.GetRuntime() != "kata" || p.RequireReady() != nil {
		t.Errorf("the placement is %v; for a container: %v", p.Placement, p.RequireReady())
	}
}
