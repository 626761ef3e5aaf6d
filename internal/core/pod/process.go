package pod

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/holder"
	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/node"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

// HoldersDir is not in the state folder, so that losing one still leaves the other to tear a pod down by.
const HoldersDir = "/run/dockshim/holders"

// ProcessOptions are what Processes work with.
type ProcessOptions struct {
	Dir     string // HoldersDir, on a real node.
	Kernel  Kernel
	Node    func() *node.Node
	Watcher Watcher
	// Changed is told of each holder as Store.Observe must be.
	Changed func(id string, holder *Holder)
}

// Processes are the holders that are processes of ours. They outlive dockshim and dockerd.
// The pod's lock orders the calls about any one of them.
type Processes struct {
	options ProcessOptions
	records func() (*records.Store[*pb.HolderRecord], error)
	all     calls.Map[string, *process] // By id.
}

// NewProcesses makes its folder only at the first use, so that a node with pause containers alone needs nothing in /run.
func NewProcesses(options ProcessOptions) *Processes {
	open := func() (*records.Store[*pb.HolderRecord], error) { return records.Open[*pb.HolderRecord](options.Dir) }
	return &Processes{options: options, records: sync.OnceValues(open)}
}

// process is one holder. It is replaced, never changed.
type process struct {
	record *pb.HolderRecord
	spec   holder.Spec
	handle *holder.Process // Nil unless it was seen running.
	gvisor *holder.Process // The same for its gVisor sandbox.
	ended  chan struct{}   // Closed once its end has been observed.
}

// Resume finds the holders that an earlier dockshim started. Call it once, when Docker has first answered.
// It returns the ids of those whose records are damaged.
func (h *Processes) Resume(ctx context.Context) (damaged []string, _ error) {
	if _, err := os.Stat(h.options.Dir); err != nil {
		return nil, nil
	}
	store, err := h.records()
	if err != nil {
		return nil, err
	}
	ids, err := store.IDs()
	for _, id := range ids {
		record, loadErr := store.Load(id)
		if loadErr != nil { // Its sandbox is NOTREADY, and the kubelet has it torn down.
			klog.ErrorS(loadErr, "Cannot read a holder's record", "id", id)
			damaged = append(damaged, id)
			continue
		}
		h.follow(id, &process{record: record, handle: h.open(int(record.GetPid()), id)})
		if record.GetSandbox() == nil {
			err = errors.Join(err, h.remove(ctx, &Pod{ID: id})) // A trial was cut short.
		}
	}
	return damaged, err
}

// open returns nil unless the process is still in the cgroup of that pod's holder.
func (h *Processes) open(pid int, id string) *holder.Process {
	// The handle comes first. If the pid is still the pod's after that, the handle is too.
	handle, err := holder.Open(pid)
	if err != nil {
		return nil
	} else if !h.options.Kernel.Alive(pid, id) {
		handle.Release()
		return nil
	}
	return handle
}

func newID() string {
	var id [32]byte
	_, _ = rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

func (h *Processes) create(in translate.SandboxInput, launcher pb.Launcher, trial *pb.TrialResult) (string, error) {
	nodeName, _ := os.Hostname()
	held, err := translate.HolderSpec(in, launcher, trial, nodeName)
	if err != nil {
		return "", err
	}
	// Dashboards drop network series that name no image.
	return h.add(&pb.HolderRecord{Sandbox: held.Sandbox, Placement: held.Placement, Image: in.PauseImage}, held.Holder)
}

func (h *Processes) add(record *pb.HolderRecord, spec holder.Spec) (string, error) {
	id := newID()
	record.CgroupDriver = string(h.options.Node().Driver)
	if err := h.save(id, record); err != nil {
		return "", err
	}
	h.follow(id, &process{record: record, spec: spec})
	return id, nil
}

func (h *Processes) save(id string, record *pb.HolderRecord) error {
	store, err := h.records()
	if err != nil {
		return err
	}
	return store.SaveLazily(id, record)
}

// start leaves a holder that is either confined, or dead.
func (h *Processes) start(ctx context.Context, id string, attach func(pid int) error) (err error) {
	created := h.all.Get(id)
	if created == nil {
		return errRemovedMeanwhile(id)
	}
	child, err := h.options.Kernel.Spawn(created.spec)
	if err != nil {
		return err
	}
	defer child.Close()
	record := proto.CloneOf(created.record)
	record.Pid, record.StartedAt = int64(child.PID), time.Now().UnixNano()

	// Moving a process into a cgroup takes the kernel many milliseconds, which CNI's plugins can use.
	confined := make(chan error, 1)
	go func() { confined <- h.confine(ctx, id, record, child, created.spec) }()
	// Only now may the child be reaped: until attach returns, its pid must not come to mean another process.
	defer func() {
		if err = cmp.Or(<-confined, err); err == nil {
			err = h.startGVisor(ctx, id, record, created.spec)
		}
		if err == nil && !h.options.Kernel.Alive(child.PID, id) {
			err = errors.New("the pod's holder ended while its network was set up")
		}
		if err != nil {
			child.Kill()
		}
		h.follow(id, &process{record: record, handle: child.Process})
	}()
	return attach(child.PID)
}

func (h *Processes) confine(ctx context.Context, id string, record *pb.HolderRecord, child *holder.Child, spec holder.Spec) error {
	if err := h.save(id, record); err != nil {
		return err
	}
	if slices.Contains(spec.Namespaces, specs.IPCNamespace) {
		if err := h.options.Kernel.MountShm(id, record.GetPlacement().GetTrial().GetShmSize(), spec); err != nil {
			return err
		}
	}
	// cAdvisor asks for the pid as soon as the cgroup appears, and serves no scrape until it has it.
	h.publish(id, record, runtimeapi.ContainerState_CONTAINER_CREATED)
	made := h.options.Watcher.AwaitRecord(ctx, id)
	err := h.options.Kernel.Enter(child.PID, h.oomScore(), cgroupOf(id, record))
	made()
	if err != nil {
		return err
	}
	return child.Confine(ctx)
}

func (h *Processes) oomScore() int64 {
	return max(translate.SandboxOOMScore, h.options.Node().MinOOMScore)
}

func cgroupOf(id string, record *pb.HolderRecord) cgroup.HolderCgroup {
	return cgroup.HolderCgroup{Driver: cgroup.Driver(record.GetCgroupDriver()), Parent: record.GetPlacement().GetCgroupParent(), ID: id}
}

// follow publishes a holder, and later its end.
func (h *Processes) follow(id string, p *process) {
	p.ended = make(chan struct{})
	if p.handle != nil {
		h.followGVisor(id, p)
	}
	h.all.Set(id, p)
	if p.handle == nil {
		phase := runtimeapi.ContainerState_CONTAINER_EXITED
		if p.record.GetPid() == 0 {
			phase = runtimeapi.ContainerState_CONTAINER_CREATED
		}
		h.publish(id, p.record, phase)
		close(p.ended)
		return
	}
	h.publish(id, p.record, runtimeapi.ContainerState_CONTAINER_RUNNING)
	go func() {
		if ended := p.handle.Wait(); ended {
			h.publish(id, p.record, runtimeapi.ContainerState_CONTAINER_EXITED)
			close(p.ended)
		}
	}()
}

func (h *Processes) publish(id string, record *pb.HolderRecord, phase runtimeapi.ContainerState) {
	sandbox, placement := record.GetSandbox(), record.GetPlacement()
	if sandbox == nil {
		return
	}
	state := translate.State{
		Name: translate.SandboxName(sandbox.GetMetadata()), Image: record.GetImage(), Phase: phase, StartedAt: record.GetStartedAt(),
		CgroupParent: placement.GetCgroupParent(), Runtime: placement.GetRuntime(), Hostname: placement.GetHostname(), HostUTS: placement.GetHostUts(),
		Confinement: translate.HolderConfinement(sandbox, h.options.Node().MinOOMScore),
	}
	if phase != runtimeapi.ContainerState_CONTAINER_EXITED {
		state.Pid = int(record.GetPid())
	}
	h.options.Changed(id, &Holder{
		State: state, Cgroup: cgroupOf(id, record).Path(), Shm: h.options.Kernel.ShmPath(id), GVisorPID: int(record.GetGvisorPid()),
		Sandbox: sandbox, Placement: placement,
	})
}

// stop goes by the pod's own record if the holder's is lost, and by the kernel if both are.
func (h *Processes) stop(ctx context.Context, p *Pod) error {
	n := h.options.Node()
	record := &pb.HolderRecord{Placement: p.Placement, CgroupDriver: string(n.Driver)}
	if known := h.all.Get(p.ID); known != nil {
		record = known.record
		if known.handle != nil {
			known.handle.Kill()
		}
		if !calls.Await(ctx, known.ended) {
			return fmt.Errorf("wait for the pod's holder to end: %w", context.Cause(ctx))
		}
	} else if p.Placement == nil {
		record.Placement = &pb.Placement{CgroupParent: n.Cgroups.FindParent(n.Driver, p.ID)}
	}
	return h.options.Kernel.Destroy(ctx, cgroupOf(p.ID, record))
}

func (h *Processes) remove(ctx context.Context, p *Pod) error {
	if err := h.stop(ctx, p); err != nil {
		return err
	}
	store, err := h.records()
	if err == nil {
		err = store.Remove(p.ID)
	}
	if err != nil {
		return err
	}
	h.all.Delete(p.ID)
	h.options.Changed(p.ID, nil)
	return nil
}

// Release lets go of the holders, which live on.
func (h *Processes) Release() {
	for _, known := range h.all.Values() {
		for _, handle := range []*holder.Process{known.handle, known.gvisor} {
			if handle != nil {
				handle.Release()
			}
		}
	}
}

// Borrow lends a holder that belongs to no pod, for a trial. The folder holds its /dev/shm.
func (h *Processes) Borrow(ctx context.Context, spec holder.Spec, use func(id string, pid int, folder string) error) error {
	id, err := h.add(&pb.HolderRecord{}, spec)
	if err != nil {
		return err
	}
	defer calls.UndoUnless(ctx, new(false), id, func(ctx context.Context, id string) error { return h.remove(ctx, &Pod{ID: id}) })
	if err := h.start(ctx, id, func(int) error { return nil }); err != nil {
		return err
	}
	return use(id, int(h.all.Get(id).record.GetPid()), filepath.Dir(h.options.Kernel.ShmPath(id)))
}
