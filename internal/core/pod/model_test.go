package pod

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

// model is what CRI promises of each sandbox that a call has succeeded for.
type model struct {
	*world
	random *rand.Rand
	// ready is true from a successful run until anything befalls the pod, and false for good once it is
	// known to have stopped. A pod whose stop failed may be either, and has no entry.
	ready   map[string]bool
	removed map[string]bool
	made    map[string]*runtimeapi.RunPodSandboxRequest
}

// call runs a call, in one case of three with a fault or a crash at one of its steps.
func (m *model) call(act func(*Store) error) error {
	steps, crash, store := m.random.IntN(15), m.random.IntN(2) == 0, m.store
	m.step = func(string) error {
		steps--
		if steps != -1 {
			return nil
		} else if crash {
			m.store = nil
		}
		return errInjected
	}
	err := act(store)
	m.step = nil
	if m.store == nil {
		m.restart()
	}
	return err
}

func (m *model) run() {
	r := request(fmt.Sprint(m.random.IntN(4)), uint32(m.random.IntN(2)))
	if m.random.IntN(4) == 0 {
		r.Config.Linux.SecurityContext.NamespaceOptions.Network = runtimeapi.NamespaceMode_NODE
	}
	twin := ""
	for _, p := range m.store.All() {
		if translate.SandboxName(p.Sandbox.GetMetadata()) == translate.SandboxName(r.GetConfig().GetMetadata()) {
			if p.Ready() {
				twin = p.ID
			} else {
				delete(m.ready, p.ID) // It gives way.
			}
		}
	}
	var id string
	err := m.call(func(s *Store) (err error) {
		id, err = s.Run(m.Context(), r, empty{})
		return err
	})
	if errdefs.IsAlreadyExists(err) != (twin != "") {
		m.Fatalf("beside the ready twin %q, a run gave %v", twin, err)
	} else if err == nil {
		m.ready[id], m.made[id] = true, r
	}
}

func (m *model) act() {
	var ids []string
	for _, p := range m.store.All() {
		ids = append(ids, p.ID)
	}
	slices.Sort(ids)
	choice := m.random.IntN(10)
	if choice < 4 || len(ids) == 0 {
		m.run()
		return
	}
	id := ids[m.random.IntN(len(ids))]
	teardown := func(call func(*Store) error) (err error) {
		if m.ready[id] {
			delete(m.ready, id)
		}
		if err = m.call(call); err == nil {
			m.ready[id] = false
			if m.leases[id] != "" {
				m.Fatalf("%s has stopped, and still has %s", id, m.leases[id])
			}
		}
		return err
	}
	switch choice {
	case 4:
		_ = teardown(func(s *Store) error { return s.Stop(m.Context(), id, empty{}) })
	case 5:
		delete(m.ready, id)
		m.removed[id] = teardown(func(s *Store) error { return s.Remove(m.Context(), id, empty{}) }) == nil
	case 6:
		m.restart()
	default: // Someone kills, restarts or removes the holder.
		if m.store.Get(id).Record != nil {
			m.edit(id, []func(*Holder){end, m.start, nil}[choice-7])
			m.ready[id] = false
		}
	}
}

func (m *model) check() {
	for id, want := range m.ready {
		if p := m.store.Get(id); m.removed[id] != (p == nil) || p != nil && p.Ready() != want {
			m.Fatalf("%s should be ready: %v, and removed: %v, but is %+v", id, want, m.removed[id], p)
		}
	}
	for _, id := range slices.Concat(slices.Collect(maps.Keys(m.leases)), slices.Collect(maps.Keys(m.holders))) {
		if m.store.Get(id) == nil {
			m.Fatalf("%s has an address or a holder, and is not listed", id)
		}
	}
	for _, p := range m.store.All() {
		if p.Ready() && (m.made[p.ID] == nil || !p.Holder.Running() || p.Placement.GetRuntime() != "kata") {
			m.Fatalf("%+v is ready, but no run succeeded for it, or it is not as that asked", p)
		}
		ip := p.Status().GetNetwork().GetIp()
		if ip != "" && ip != m.leases[p.ID] || ip == "" && p.Ready() && !translate.HostNetwork(p.Sandbox) {
			m.Fatalf("%s is ready: %v, with the address %q, but its lease is %q", p.ID, p.Ready(), ip, m.leases[p.ID])
		}
	}
}

func TestPodsFollowAModel(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			m := &model{
				world: newWorld(t), random: rand.New(rand.NewPCG(seed, 0)),
				ready: map[string]bool{}, removed: map[string]bool{}, made: map[string]*runtimeapi.RunPodSandboxRequest{},
			}
			for range 200 {
				m.act()
				m.check()
			}
			for _, p := range m.store.All() {
				m.must(m.store.Remove(t.Context(), p.ID, empty{}))
			}
			m.wantNothingLeft()
		})
	}
}

func (w *world) wantNothingLeft() {
	w.Helper()
	files, err := filepath.Glob(w.dir + "/*/*")
	if left := cmp.Or(len(files), len(w.holders), len(w.leases), len(w.store.All())); left > 0 || err != nil {
		w.Errorf("left behind: files %v, holders %v, leases %v, pods %v, %v", files, w.holders, w.leases, w.store.All(), err)
	}
}
