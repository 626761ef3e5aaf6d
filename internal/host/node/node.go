// Package node says what this node's Docker and kernel can do.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/textfile"
)

const appArmorProfiles = "/sys/kernel/security/apparmor/profiles"

// Node is never changed. Each connection to Docker, and each reload of it, gets a new one.
type Node struct {
	*docker.Daemon
	Cgroups *cgroup.Host
	Driver  cgroup.Driver

	oomPolicy func() bool
}

// Follow returns a function that gives the Node of the moment, or nil until Docker has first answered.
func Follow(engine *docker.Client, cgroups *cgroup.Host) func() *Node {
	var last atomic.Pointer[Node]
	return func() *Node {
		daemon := engine.Daemon()
		if n := last.Load(); daemon == nil || n != nil && n.Daemon == daemon {
			return n
		}
		n := &Node{Daemon: daemon, Cgroups: cgroups, Driver: cgroup.Cgroupfs}
		if daemon.CgroupDriver == string(cgroup.Systemd) {
			n.Driver = cgroup.Systemd
		}
		n.oomPolicy = sync.OnceValue(func() bool {
			return daemon.Annotations && n.SystemdOwnsV2() && cgroup.ScopesTakeOOMPolicy(context.Background())
		})
		if last.Swap(n) == nil && daemon.MinOOMScore > translate.SandboxOOMScore {
			klog.Warningf("dockerd lacks CAP_SYS_RESOURCE: OOM scores below %d are raised to that", daemon.MinOOMScore)
		}
		return n
	}
}

// SystemdOwnsV2 reports whether containers are in cgroup v2 scopes, whose files systemd may rewrite.
func (n *Node) SystemdOwnsV2() bool { return n.Cgroups.V2() && n.Driver == cgroup.Systemd }

// WrapperName returns the name under which Docker knows the wrapper now, given the one that a pod began with.
// The pod may have outlived a change of Docker's version, or of its daemon.json.
func (n *Node) WrapperName(first string) string {
	switch named := n.IsWrapper(wrapper.NamedRuntime); {
	case !named && n.FindsShims:
		return wrapper.ShimRuntime
	case named && !n.FindsShims:
		return wrapper.NamedRuntime
	}
	return first
}

// CompleteEdits adds what the monitor must know of this node, to run the runtime as Docker would have.
func (n *Node) CompleteEdits(e *oci.Edits, runtime string, holderPID int) error {
	e.Runtime, e.SystemdCgroup, e.HolderPID = n.Runtimes[runtime].Command, n.Driver == cgroup.Systemd, holderPID
	if kind := n.Sandboxer(runtime); kind != "" {
		return fmt.Errorf("the pod's runtime %q has become %s since the pod began: %w", runtime, kind, errdefs.ErrFailedPrecondition)
	}
	if e.Users != nil {
		e.Users.VolumesDir = filepath.Join(n.RootDir, "volumes")
	}
	if len(e.Runtime) == 0 || n.IsWrapper(runtime) {
		return fmt.Errorf("the pod's runtime %q is no longer one of Docker's programs: %w", runtime, errdefs.ErrFailedPrecondition)
	}
	return nil
}

// KernelHasRecursiveReadOnly looks for mount_setattr, which came in Linux 5.12.
func KernelHasRecursiveReadOnly() bool {
	return !errors.Is(unix.MountSetattr(-1, "", 0, &unix.MountAttr{}), unix.ENOSYS)
}

// RecursiveReadOnly says whether Docker itself can make such mounts with a runtime.
func (n *Node) RecursiveReadOnly(runtime string) bool {
	return n.Runtimes[runtime].RecursiveReadOnly && KernelHasRecursiveReadOnly()
}

// FeaturesFor returns what translation needs to know for a container on a runtime.
func (n *Node) FeaturesFor(runtime string) translate.Features {
	return translate.Features{Features: n.Features, CgroupV2: n.Cgroups.V2(), RecursiveReadOnly: n.RecursiveReadOnly(runtime), OOMPolicy: n.oomPolicy()}
}

// CgroupOf returns the path of a Docker container's cgroup.
func (n *Node) CgroupOf(o *translate.Object) string {
	// Without a parent from the kubelet, the choice was dockerd's.
	if o.CgroupParent == "" && o.Running() {
		if path, found := n.Cgroups.Locate(o.ID, o.Pid); found {
			return path
		}
	}
	return cgroup.ContainerPath(n.Driver, o.CgroupParent, o.ID)
}

// CgroupInSpec spells the cgroup of a container or a holder, which is at that path, as an OCI spec does.
func (n *Node) CgroupInSpec(o *translate.Object, path string) string {
	if n.Driver == cgroup.Systemd {
		return cmp.Or(o.CgroupParent, "system.slice") + ":docker:" + o.ID
	}
	return path
}

// KubeletsParent spells a pod's cgroup parent as the kubelet sent it.
func (n *Node) KubeletsParent(dockerParent string) string {
	if dockerParent == "" {
		return ""
	}
	return cgroup.ParentPath(n.Driver, dockerParent)
}

var warnOfLabels = sync.OnceFunc(func() { klog.Warning("Docker runs without SELinux: pods' SELinux labels have no effect") })

// LoadProfiles finds the security profiles that a request names, and returns seccomp's file, if any.
func (n *Node) LoadProfiles(security translate.SecurityContext) ([]byte, error) {
	if len(translate.SELinuxLabels(security)) > 0 && !n.SELinux {
		warnOfLabels()
	}
	if name := translate.AppArmorName(security); name != "" {
		// Where the list can't be read, the start will tell.
		if loaded, err := os.ReadFile(appArmorProfiles); err == nil && !strings.Contains("\n"+string(loaded), "\n"+name+" (") {
			return nil, fmt.Errorf("linux.security_context.apparmor: profile %q is not loaded: %w", name, errdefs.ErrInvalidArgument)
		}
	}
	path := translate.SeccompProfile(security).GetLocalhostRef()
	if path == "" {
		return nil, nil
	}
	text, err := textfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("linux.security_context.seccomp: %w: %w", err, errdefs.ErrInvalidArgument)
	}
	return text, nil
}
