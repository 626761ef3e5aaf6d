package trial

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/holder"
	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/agent/stub"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/node"
	pb "github.com/dockshim/dockshim/proto"
)

const (
	trialUser = 65535

	// unreachedRemedy starts with a restart, since containerd remembers where it first found a shim.
	unreachedRemedy = "restart containerd, and then dockshim, which puts " + stub.Program + " in the folder of containerd's opt plugin; " +
		"if that plugin is off, dockshim setup puts it on containerd's PATH"
)

// trialIDs lie above the ranges that a kubelet gives to pods.
var trialIDs = specs.LinuxIDMapping{HostID: 0x7ffe0000, Size: 65536}

// Holders lends a holder process, with its pod's id and folder, for as long as use runs.
type Holders interface {
	Borrow(ctx context.Context, spec holder.Spec, use func(podID string, pid int, folder string) error) error
}

// Containers creates a container, lets use have it, and removes it.
type Containers interface {
	With(ctx context.Context, spec translate.Spec, use func(id string) error) error
}

// Monitors starts a holder's monitor, and finds its process.
type Monitors interface {
	Ensure(ctx context.Context, podID string, holderPID int) error
	Processes(podID string) []int
}

// tester starts containers as a pod's would be.
type tester struct {
	engine     *docker.Client
	containers Containers
	holders    Holders
	monitors   Monitors
	home       control.Home
	edits      oci.Store
	program    string
}

// try is a tryFunc.
func (t *tester) try(ctx context.Context, n *node.Node, runtime string) (outcome, error) {
	found := escalate(runtimeNames(n), func(name string, users bool) (outcome, error) {
		a := attempt{tester: t, node: n, runtime: runtime, result: &pb.TrialResult{DockerRuntime: name, UserNamespaces: users}}
		err := a.run(ctx)
		return outcome{result: a.result, programs: a.programs}, err
	})
	if gradeOf(found.result) == complete {
		return found, nil
	}
	return found, t.engine.Ping(ctx) // A Docker that is shutting down refuses with any error.
}

// escalate makes the most demanding attempt first, since on most nodes that is the only one needed.
func escalate(names []string, attempt func(name string, users bool) (outcome, error)) (failure outcome) {
	for _, name := range names {
		full, err := attempt(name, true)
		if err == nil {
			return full
		}
		plain, err := attempt(name, false)
		if err != nil {
			failure.result = &pb.TrialResult{Problem: "the trial failed: " + text(err)}
			failure.uncertain = failure.uncertain || isUncertain(err)
			if errors.As(err, new(unreachedError)) && name == wrapper.ShimRuntime {
				failure.result.Remedy = unreachedRemedy
			}
			continue
		}
		// One mishap must not cost the node its user namespaces.
		full, err = attempt(name, true)
		if err == nil {
			return full
		}
		plain.result.UserNamespacesProblem, plain.uncertain = text(err), isUncertain(err)
		return plain
	}
	return failure
}

// isUncertain goes by the text for a stopping dockerd, which still answers pings after it has let go of its containerd.
func isUncertain(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errdefs.IsUnavailable(err) || strings.Contains(err.Error(), "client connection is closing")
}

// unreachedError is that of a start that failed before it came to our shim binary.
type unreachedError struct{ error }

func (e unreachedError) Unwrap() error { return e.error }

// text is fit for protobuf.
func text(err error) string { return strings.ToValidUTF8(err.Error(), "?") }

// attempt starts one container. Its result says what to try, and then what was found.
type attempt struct {
	tester   *tester
	node     *node.Node
	runtime  string
	result   *pb.TrialResult
	programs programs
}

func (a *attempt) run(ctx context.Context) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	edits := &oci.Edits{Join: []specs.LinuxNamespaceType{specs.NetworkNamespace, specs.IPCNamespace, specs.UTSNamespace, specs.PIDNamespace}}
	spec := holder.Spec{UID: trialUser, GID: trialUser}
	var mount oci.Mount
	if node.KernelHasRecursiveReadOnly() {
		mount.Options = []string{"rro"}
	}
	// The folder is on a tmpfs, as a pod's secrets are. Kernels learned to id-map that last.
	if a.result.GetUserNamespaces() {
		edits.Join, edits.Users = append(edits.Join, specs.UserNamespace), &oci.Users{UIDs: trialIDs, GIDs: trialIDs}
		spec.UIDs, spec.GIDs, mount.IDMap = trialIDs, trialIDs, oci.MustMap
	}
	spec.Namespaces, edits.Mounts = edits.Join, map[string]oci.Mount{translate.TrialMount: mount}

	return a.tester.holders.Borrow(ctx, spec, func(podID string, holderPID int, folder string) error {
		edits.PodID, edits.Monitor = podID, &oci.Monitor{}
		if err := a.node.CompleteEdits(edits, a.runtime, holderPID); err != nil {
			return err
		}
		if err := a.tester.monitors.Ensure(ctx, podID, holderPID); err != nil {
			return err
		}
		err := a.runContainer(ctx, folder, edits)
		if translate.IsLogDriverFailure(err) {
			klog.ErrorS(err, "Docker's log driver fails, so pods' containers get the local one")
			a.result.LogDriverProblem = text(err)
			err = a.runContainer(ctx, folder, edits)
		}
		return err
	})
}

func (a *attempt) runContainer(ctx context.Context, folder string, edits *oci.Edits) error {
	var id string
	watchdog := newWatchdog(ctx)
	// Docker needs the edits, and may need the watchdog, until it has removed the container.
	defer func() {
		watchdog.release()
		if id != "" {
			_, _ = a.tester.edits.Folder(id).Remove(), a.tester.home.Statuses().Remove(id) // Upkeep prunes what is left.
		}
	}()
	spec := translate.TrialSpec(rand.Text(), a.result.GetDockerRuntime(), a.tester.program, folder, a.node.FeaturesFor(a.runtime))
	if translate.SendsLogsAway(a.node.LogDriver) && a.result.GetLogDriverProblem() == "" {
		spec.Host.LogConfig = container.LogConfig{}
	}
	return a.tester.containers.With(ctx, spec, func(created string) error {
		id = created
		if err := a.tester.edits.Folder(id).Save(edits); err != nil {
			return err
		}
		// Two containers that hang still end well before the call of a pod that waits for them.
		timeout := a.tester.engine.Timeout() / 4
		go watchdog.watch(ctx, timeout, func() { a.tester.abort(a.node, created) })
		err := a.startAndLook(watchdog, id, edits)
		if err != nil && watchdog.fired.Load() {
			return fmt.Errorf("the runtime %q did not start a container within %v: %w", a.runtime, timeout.Round(time.Second), context.DeadlineExceeded)
		}
		return err
	})
}

func (a *attempt) startAndLook(watchdog *watchdog, id string, edits *oci.Edits) error {
	err := a.tester.engine.StartContainer(watchdog.ctx, id)
	// A dockerd that is stopped during a start abandons its shim. After an abort, all that is left is containerd's cleanup.
	if err != nil && !watchdog.fired.Load() {
		shimFamily(id, nil).Kill()
	}
	if err != nil && !a.tester.edits.Folder(id).WasInvoked() {
		return unreachedError{err}
	} else if err != nil {
		return err
	}
	details, err := a.tester.engine.InspectContainer(watchdog.ctx, id)
	if err != nil {
		return err
	} else if !a.tester.edits.Folder(id).WasInvoked() || details.State == nil || !details.State.Running {
		return errors.New("its container is not running with its edits")
	}
	if details.HostConfig != nil {
		a.result.ShmSize = details.HostConfig.ShmSize
	}
	a.programs = programsOf(a.tester.edits.Folder(id))
	if err := a.look(id, details.State.Pid, edits); err != nil {
		return err
	}
	if _, saved := a.tester.home.Statuses().Load(id); !saved && a.result.GetDockerRuntime() == wrapper.ShimRuntime {
		return unreachedError{errors.New("containerd ran the shim binary of an earlier release, which has no monitor")}
	}
	return nil
}

// look asks the kernel whether a container got its edits.
func (a *attempt) look(id string, pid int, edits *oci.Edits) error {
	for _, kind := range edits.Join {
		ours, _ := os.Readlink(oci.NamespacePath(edits.HolderPID, kind))
		if theirs, err := os.Readlink(oci.NamespacePath(pid, kind)); err != nil || theirs != ours {
			return fmt.Errorf("its container did not join the pod's %s namespace", kind)
		}
	}
	if got, _ := a.node.Cgroups.Locate(id, pid); path.Base(got) != path.Base(cgroup.ContainerPath(a.node.Driver, "", id)) {
		return fmt.Errorf("its container is in cgroup %q, which is not of Docker's %s driver", got, a.node.Driver)
	}
	root := fmt.Sprintf("/proc/%d/root", pid)
	if edits.Users != nil {
		for _, dir := range []string{"/etc", translate.TrialMount} {
			if stat := (unix.Stat_t{}); unix.Stat(root+dir, &stat) != nil || stat.Uid != trialIDs.HostID {
				return fmt.Errorf("%s in its container does not belong to the pod's root", dir)
			}
		}
	}
	var below unix.Statfs_t
	a.result.RecursiveReadOnly = unix.Statfs(path.Join(root, translate.TrialMount, pod.ShmName), &below) == nil && below.Flags&unix.ST_RDONLY != 0
	return nil
}
