package proof

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/cgroup"
	"github.com/dockshim/dockshim/internal/holder"
	"github.com/dockshim/dockshim/internal/hook"
	"github.com/dockshim/dockshim/internal/node"
	"github.com/dockshim/dockshim/internal/pod"
	"github.com/dockshim/dockshim/internal/stub"
	"github.com/dockshim/dockshim/internal/translate"
	pb "github.com/dockshim/dockshim/proto"
)

const (
	// Entry is how a Docker before 23 is told of the hook.
	Entry = `"runtimes": {"` + hook.NamedRuntime + `": {"path": "` + hook.Wrapper + `"}}`

	trialUser = 65535
)

// trialIDs lie above the ranges that a kubelet gives to pods.
var trialIDs = specs.LinuxIDMapping{HostID: 0x7ffe0000, Size: 65536}

// refusal is the answer where no trial is needed to know that the hook can't be used.
func (p *Prover) refusal(n *node.Node, runtime string) *pb.HookProof {
	if p.Unwanted != nil {
		return p.Unwanted
	}
	return Obstacle(n, runtime)
}

// Obstacle says what in Docker's settings rules the hook out, or returns nil.
func Obstacle(n *node.Node, runtime string) *pb.HookProof {
	switch {
	case n.IsHook(runtime):
		return &pb.HookProof{Problem: "Docker's default runtime is the hook itself", Remedy: `remove "default-runtime" from /etc/docker/daemon.json, and reload Docker`}
	case len(n.Runtimes[runtime].Command) == 0:
		return &pb.HookProof{Problem: fmt.Sprintf("the runtime %q is a containerd shim, with no runc to stand in for", runtime)}
	case n.SELinux:
		return &pb.HookProof{Problem: "Docker uses SELinux, and takes a pod's label from its pause container"}
	case n.UsernsRemap || !n.SharesPIDs:
		return &pb.HookProof{Problem: "dockerd doesn't share dockshim's users and processes"}
	case len(ways(n)) == 0:
		return &pb.HookProof{
			Problem: "this Docker must be told of the hook",
			Remedy:  "add " + Entry + " to /etc/docker/daemon.json, then systemctl reload docker",
		}
	}
	return nil
}

// ways are the names under which this Docker may know the hook, the better one first.
func ways(n *node.Node) (names []string) {
	if n.FindsShims {
		names = append(names, hook.ShimRuntime)
	}
	if n.IsHook(hook.NamedRuntime) {
		names = append(names, hook.NamedRuntime)
	}
	return names
}

// try makes the most demanding trial first, since on most nodes that is the only one needed.
func (p *Prover) try(ctx context.Context, n *node.Node, runtime string) *pb.HookProof {
	failed := &pb.HookProof{}
	for _, way := range ways(n) {
		full := attempt{Prover: p, node: n, runtime: runtime, proof: &pb.HookProof{DockerRuntime: way, UserNamespaces: true}}
		err := full.run(ctx)
		if err == nil {
			return full.proof
		}
		plain := attempt{Prover: p, node: n, runtime: runtime, proof: &pb.HookProof{DockerRuntime: way, UserNamespacesProblem: text(err)}}
		if err = plain.run(ctx); err == nil {
			if full.run(ctx) == nil { // One mishap must not cost the node its user namespaces.
				return full.proof
			}
			return plain.proof
		}
		failed.Problem, failed.Remedy = "the hook's trial failed: "+text(err), ""
		if plain.unreached {
			failed.Remedy = "install " + stub.Program + " in a folder on containerd's PATH, such as /usr/local/bin"
		}
	}
	return failed
}

// text is fit for protobuf.
func text(err error) string { return strings.ToValidUTF8(err.Error(), "?") }

// attempt starts one container. Its proof says what to try, and then what was found.
type attempt struct {
	*Prover
	node    *node.Node
	runtime string
	proof   *pb.HookProof
	// unreached means that the start failed before it came to the wrapper.
	unreached bool
}

func (a *attempt) run(ctx context.Context) error {
	edits := &hook.Edits{Join: []specs.LinuxNamespaceType{specs.NetworkNamespace, specs.IPCNamespace, specs.UTSNamespace, specs.PIDNamespace}}
	spec := holder.Spec{UID: trialUser, GID: trialUser}
	var mount hook.Mount
	if node.KernelHasRecursiveReadOnly() {
		mount.Options = []string{"rro"}
	}
	// The folder is on a tmpfs, as a pod's secrets are. Kernels learned to id-map that last.
	if a.proof.GetUserNamespaces() {
		edits.Join, edits.Users = append(edits.Join, specs.UserNamespace), &hook.Users{UIDs: trialIDs, GIDs: trialIDs}
		spec.UIDs, spec.GIDs, mount.IDMap = trialIDs, trialIDs, hook.MustMap
	}
	spec.Namespaces, edits.Mounts = edits.Join, map[string]hook.Mount{translate.TrialMount: mount}

	return a.Processes.Borrow(ctx, spec, func(podID string, holderPID int, folder string) error {
		edits.PodID = podID
		if err := a.node.CompleteEdits(edits, a.runtime, holderPID); err != nil {
			return err
		}
		var id string
		defer func() { a.forget(id) }() // Docker needs the edits until it has removed the container.
		return a.Probes.With(ctx, translate.TrialSpec(rand.Text(), a.proof.GetDockerRuntime(), folder, a.node.For(a.runtime)), func(created string) error {
			id = created
			return a.startAndLook(ctx, id, edits)
		})
	})
}

func (*attempt) forget(id string) {
	if id != "" {
		_ = hook.Remove(id) // Upkeep prunes what is left.
	}
}

func (a *attempt) startAndLook(ctx context.Context, id string, edits *hook.Edits) error {
	if err := hook.Save(id, edits); err != nil {
		return err
	} else if err := a.Engine.StartContainer(ctx, id); err != nil {
		a.unreached = !hook.WasCalled(id)
		return err
	}
	details, err := a.Engine.InspectContainer(ctx, id)
	if err != nil {
		return err
	} else if !hook.WasCalled(id) || details.State == nil || !details.State.Running {
		return errors.New("its container is not running with the hook's edits")
	}
	if details.HostConfig != nil {
		a.proof.ShmSize = details.HostConfig.ShmSize
	}
	return a.look(id, details.State.Pid, edits)
}

// look asks the kernel whether a container got its edits.
func (a *attempt) look(id string, pid int, edits *hook.Edits) error {
	for _, kind := range edits.Join {
		ours, _ := os.Readlink(hook.NamespacePath(edits.HolderPID, kind))
		if theirs, err := os.Readlink(hook.NamespacePath(pid, kind)); err != nil || theirs != ours {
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
	a.proof.RecursiveReadOnly = unix.Statfs(path.Join(root, translate.TrialMount, pod.ShmName), &below) == nil && below.Flags&unix.ST_RDONLY != 0
	return nil
}
