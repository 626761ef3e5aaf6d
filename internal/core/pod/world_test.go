package pod

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker/translate"
	pb "github.com/dockshim/dockshim/proto"
)

var errInjected = errors.New("injected")

// A world is the holders and addresses of a node. It outlasts each dockshim that runs in it.
type world struct {
	*testing.T
	dir   string
	store *Store

	mu      sync.Mutex
	holders map[string]Holder
	leases  map[string]string // By sandbox id.
	serial  int64
	// step, if set, runs before each effect, and may fail or panic.
	step func(name string) error
}

// A run is one dockshim's hold on the world. After a crash it can do nothing more.
type run struct {
	*world
	own *Store
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, dir: t.TempDir(), holders: map[string]Holder{}, leases: map[string]string{}}
	w.restart()
	return w
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) restart() {
	r := &run{world: w}
	var err error
	r.own, err = Open(Options{StateDir: w.dir, Holders: r, Network: r, Changed: func(_, _ *Pod) {}})
	w.must(err)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.store = r.own
	for id, holder := range w.holders {
		w.store.Observe(id, &holder)
	}
}

// edit changes a holder as an outside hand would, or removes it if change is nil.
func (w *world) edit(id string, change func(*Holder)) {
	holder, exists := w.holders[id]
	if change == nil || !exists {
		delete(w.holders, id)
		w.store.Observe(id, nil)
		return
	}
	change(&holder)
	w.holders[id] = holder
	w.store.Observe(id, &holder)
}

func (w *world) start(h *Holder) {
	w.serial++
	h.Phase, h.StartedAt = runtimeapi.ContainerState_CONTAINER_RUNNING, w.serial
}

func end(h *Holder) { h.Phase = runtimeapi.ContainerState_CONTAINER_EXITED }

func (r *run) do(name string, effect func()) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.step != nil && r.own == r.store {
		if err := r.step(name); err != nil {
			return err
		}
	}
	if r.own != r.store {
		return errors.New("crashed")
	}
	effect()
	return nil
}

func (r *run) Create(_ context.Context, request *runtimeapi.RunPodSandboxRequest, createdAt int64, _ func(string) error) (id string, err error) {
	err = r.do("create", func() {
		r.serial++
		id = fmt.Sprintf("holder-%04d", r.serial)
		config := request.GetConfig()
		r.holders[id] = Holder{Placement: &pb.Placement{PauseId: id, Runtime: request.GetRuntimeHandler()}, Sandbox: &pb.Sandbox{
			Metadata: config.GetMetadata(), CreatedAt: createdAt, Namespaces: config.GetLinux().GetSecurityContext().GetNamespaceOptions(),
		}}
		r.edit(id, func(*Holder) {})
	})
	return id, err
}

func (r *run) Start(_ context.Context, p *Pod, attach func(int) error) error {
	if err := r.do("start", func() { r.edit(p.ID, r.start) }); err != nil {
		return err
	}
	return attach(0)
}

func (r *run) Stop(_ context.Context, p *Pod) error {
	return r.do("stop", func() { r.edit(p.ID, end) })
}

func (r *run) Remove(_ context.Context, p *Pod) error {
	return r.do("remove", func() { r.edit(p.ID, nil) })
}

func (r *run) Confirm(_ context.Context, id string) error {
	return r.do("confirm", func() { r.edit(id, func(*Holder) {}) })
}

func (*run) Plan(*runtimeapi.PodSandboxConfig, string) (*pb.Attachment, error) {
	return &pb.Attachment{Config: []byte("{}")}, nil
}

// Add gives out the lowest free address, so that a freed one is soon another pod's.
func (r *run) Add(_ context.Context, id string, _ int, _ *pb.Attachment, _ map[string]string) (ips []string, err error) {
	err = r.do("add", func() {
		taken := map[string]bool{}
		for ip := range maps.Values(r.leases) {
			taken[ip] = true
		}
		for n := 0; ips == nil; n++ {
			if ip := fmt.Sprint("10.0.0.", n); !taken[ip] {
				r.leases[id], ips = ip, []string{ip}
			}
		}
	})
	if err == nil {
		err = r.do("added", func() {})
	}
	return ips, err
}

func (r *run) Del(_ context.Context, id string, _ *pb.Attachment) error {
	return errors.Join(r.do("del", func() { delete(r.leases, id) }), r.do("deleted", func() {}))
}

// empty stands in for the containers of pods that have none.
type empty struct{}

func (empty) AnyIn(string) bool                         { return false }
func (empty) KillAllIn(context.Context, string) error   { return nil }
func (empty) RemoveAllIn(context.Context, string) error { return nil }

func request(uid string, attempt uint32) *runtimeapi.RunPodSandboxRequest {
	return &runtimeapi.RunPodSandboxRequest{RuntimeHandler: "kata", Config: &runtimeapi.PodSandboxConfig{
		Metadata:  &runtimeapi.PodSandboxMetadata{Name: "web", Namespace: "shop", Uid: uid, Attempt: attempt},
		DnsConfig: &runtimeapi.DNSConfig{},
		Linux: &runtimeapi.LinuxPodSandboxConfig{
			SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{NamespaceOptions: &runtimeapi.NamespaceOption{}},
		},
	}}
}

// unconfirmed is a holder as Docker's list shows it.
func unconfirmed(h Holder) *Holder {
	return &Holder{Sandbox: h.Sandbox, State: translate.State{Phase: h.Phase, Unconfirmed: true}}
}

func (*run) Choose(_ context.Context, p *Pod) (*pb.Placement, error) { return p.Placement, nil }
