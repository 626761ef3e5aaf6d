package pod

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/holder"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/node"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

// HoldersDir is not in the state folder, so that losing one still leaves the other to tear a pod down by.
const HoldersDir = "/run/dockshim/holders"

// Processes are the holders that are processes of ours. They outlive dockshim and dockerd.
// The pod's lock orders the calls about any one of them.
type Processes struct {
	Node    func() *node.Node
	Gate    Gate
	Observe func(id string, holder *Holder)

	all sync.Map // Of *process, by id.
}

// process is one holder. It is replaced, never changed.
type process struct {
	record *pb.HolderRecord
	spec   holder.Spec
	handle *holder.Process // Nil unless it was seen running.
	ended  chan struct{}   // Closed once its end has been observed.
}

func (h *Processes) get(id string) *process {
	value, _ := h.all.Load(id)
	known, _ := value.(*process)
	return known
}

// holderRecords is opened at its first use, so that a node with pause containers alone needs nothing in /run.
var holderRecords = sync.OnceValues(func() (*records.Store[*pb.HolderRecord], error) { return records.Open[*pb.HolderRecord](HoldersDir) })

// Resume finds the holders that an earlier dockshim started. Call it once, when Docker has first answered.
// It returns the ids of those whose records are damaged.
func (h *Processes) Resume(ctx context.Context) (damaged []string, _ error) {
	if _, err := os.Stat(HoldersDir); err != nil {
		return nil, nil
	}
	store, err := holderRecords()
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
		p := &process{record: record}
		// The handle comes first. If the pid is still the holder's after that, the handle is too.
		if handle, err := holder.Open(int(record.GetPid())); err == nil && holder.Alive(handle.PID, id) {
			p.handle = handle
		} else if err == nil {
			handle.Release()
		}
		h.follow(id, p)
		if record.GetSandbox() == nil {
			err = errors.Join(err, h.remove(ctx, &Pod{ID: id})) // A trial was cut short.
		}
	}
	return damaged, err
}

func newID() string {
	var id [32]byte
	_, _ = rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

func (h *Processes) create(in translate.SandboxInput, proof *pb.HookProof) (string, error) {
	nodeName, _ := os.Hostname()
	held, err := translate.HolderSpec(in, proof, nodeName)
	if err != nil {
		return "", err
	}
	// Dashboards drop network series that name no image.
	return h.add(&pb.HolderRecord{Sandbox: held.Sandbox, Placement: held.Placement, Image: in.PauseImage}, held.Holder)
}

func (h *Processes) add(record *pb.HolderRecord, spec holder.Spec) (string, error) {
	id := newID()
	record.CgroupDriver = string(h.Node().Driver)
	if err := saveHolder(id, record); err != nil {
		return "", err
	}
	h.follow(id, &process{record: record, spec: spec})
	return id, nil
}

func saveHolder(id string, record *pb.HolderRecord) error {
	store, err := holderRecords()
	if err != nil {
		return err
	}
	return store.SaveLazily(id, record)
}

// start leaves a holder that is either confined, or dead.
func (h *Processes) start(ctx context.Context, id string, attach func(pid int) error) (err error) {
	created := h.get(id)
	if created == nil {
		return fmt.Errorf("sandbox %s was removed meanwhile: %w", id, errdefs.ErrAborted)
	}
	child, err := holder.Spawn(wrapper.Path, created.spec)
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
		if err = cmp.Or(<-confined, err); err == nil && !holder.Alive(child.PID, id) {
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
	if err := saveHolder(id, record); err != nil {
		return err
	}
	if slices.Contains(spec.Namespaces, specs.IPCNamespace) {
		if err := mountShm(id, record.GetPlacement().GetHook().GetShmSize(), spec); err != nil {
			return err
		}
	}
	score := max(translate.SandboxOOMScore, h.Node().MinOOMScore)
	if err := os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", child.PID), strconv.AppendInt(nil, score, 10), 0); err != nil {
		return err
	}
	// cAdvisor asks for the pid as soon as the cgroup appears, and serves no scrape until it has it.
	h.publish(id, record, runtimeapi.ContainerState_CONTAINER_CREATED)
	if err := h.Gate(ctx, id, func() error { return cgroupOf(id, record).Create(child.PID) }); err != nil {
		return err
	}
	return child.Confine(ctx)
}

func cgroupOf(id string, record *pb.HolderRecord) cgroup.HolderCgroup {
	return cgroup.HolderCgroup{Driver: cgroup.Driver(record.GetCgroupDriver()), Parent: record.GetPlacement().GetCgroupParent(), ID: id}
}

// follow publishes a holder, and later its end.
func (h *Processes) follow(id string, p *process) {
	p.ended = make(chan struct{})
	h.all.Store(id, p)
	if p.handle == nil {
		h.publish(id, p.record, stateWithoutProcess(p.record))
		close(p.ended)
		return
	}
	h.publish(id, p.record, runtimeapi.ContainerState_CONTAINER_RUNNING)
	go func() {
		if p.handle.Wait() {
			h.publish(id, p.record, runtimeapi.ContainerState_CONTAINER_EXITED)
			close(p.ended)
		}
	}()
}

func stateWithoutProcess(record *pb.HolderRecord) runtimeapi.ContainerState {
	if record.GetPid() == 0 {
		return runtimeapi.ContainerState_CONTAINER_CREATED
	}
	return runtimeapi.ContainerState_CONTAINER_EXITED
}

func (h *Processes) publish(id string, record *pb.HolderRecord, phase runtimeapi.ContainerState) {
	sandbox, placement := record.GetSandbox(), record.GetPlacement()
	if sandbox == nil {
		return
	}
	state := translate.State{
		Name: translate.SandboxName(sandbox.GetMetadata()), Image: record.GetImage(), Phase: phase, StartedAt: record.GetStartedAt(),
		CgroupParent: placement.GetCgroupParent(), Runtime: placement.GetRuntime(), Hostname: placement.GetHostname(), HostUTS: placement.GetHostUts(),
		Confinement: translate.HolderConfinement(sandbox, h.Node().MinOOMScore),
	}
	if phase != runtimeapi.ContainerState_CONTAINER_EXITED {
		state.Pid = int(record.GetPid())
	}
	h.Observe(id, &Holder{State: state, Cgroup: cgroupOf(id, record).Path(), Sandbox: sandbox, Placement: placement})
}

// stop goes by the pod's own record if the holder's is lost, and by the kernel if both are.
func (h *Processes) stop(ctx context.Context, p *Pod) error {
	n := h.Node()
	record := &pb.HolderRecord{Placement: p.Placement, CgroupDriver: string(n.Driver)}
	if known := h.get(p.ID); known != nil {
		record = known.record
		if known.handle != nil {
			known.handle.Kill()
		}
		select {
		case <-known.ended:
		case <-ctx.Done():
			return fmt.Errorf("wait for the pod's holder to end: %w", context.Cause(ctx))
		}
	} else if p.Placement == nil {
		record.Placement = &pb.Placement{CgroupParent: n.Cgroups.FindParent(n.Driver, p.ID)}
	}
	return errors.Join(n.Cgroups.Destroy(ctx, cgroupOf(p.ID, record)), unmountShm(p.ID))
}

func (h *Processes) remove(ctx context.Context, p *Pod) error {
	if err := h.stop(ctx, p); err != nil {
		return err
	}
	store, err := holderRecords()
	if err == nil {
		err = store.Remove(p.ID)
	}
	if err != nil {
		return err
	}
	h.all.Delete(p.ID)
	h.Observe(p.ID, nil)
	return nil
}

// Release lets go of the holders, which live on.
func (h *Processes) Release() {
	for id := range h.all.Range {
		if id, ok := id.(string); ok {
			if known := h.get(id); known != nil && known.handle != nil {
				known.handle.Release()
			}
		}
	}
}

// Borrow lends a holder that belongs to no pod, for a trial of the wrapper. The folder holds its /dev/shm.
func (h *Processes) Borrow(ctx context.Context, spec holder.Spec, use func(id string, pid int, folder string) error) error {
	id, err := h.add(&pb.HolderRecord{}, spec)
	if err != nil {
		return err
	}
	defer calls.UndoUnless(ctx, new(false), id, func(ctx context.Context, id string) error { return h.remove(ctx, &Pod{ID: id}) })
	if err := h.start(ctx, id, func(int) error { return nil }); err != nil {
		return err
	}
	return use(id, int(h.get(id).record.GetPid()), shmParent(id))
}
