package runtimecm

import (
	"fmt"
	"slices"

	"github.com/dockshim/dockshim/internal/cgroup"
)

// shimName is what the kernel's 15 bytes keep of every shim's name.
const shimName = "containerd-shim"

// survey searches /proc, but for the PIDs in skip. It returns the daemons'
// shims and children, and why it passed over those that look like them. It
// goes no deeper: below a shim, or below BuildKit's runc, are containers.
func (d daemons) survey(cgroups *cgroup.Host, skip []int) (helpers []process, strangers []error) {
	if !d.dockerd.alive() {
		return nil, nil
	}
	uid := statusOf(d.dockerd.pid).uid
	socket := d.config.containerdSocket()
	for _, pid := range allPIDs() {
		if pid == d.dockerd.pid || pid == d.containerd.pid || slices.Contains(skip, pid) {
			continue
		}
		status := statusOf(pid)
		isChild := status.parent != 0 && (status.parent == d.dockerd.pid || status.parent == d.containerd.pid)
		if !isChild && status.name != shimName && status.name != roleContainerd {
			continue
		}
		p, ok := identify(pid, roleHelper)
		// Anyone can take a shim's name and arguments, but not dockerd's user.
		if !ok || statusOf(pid) != status || !isChild && status.uid != uid || d.isContained(cgroups, p) {
			continue
		}
		if status.name == shimName {
			p.role = roleShim
			args := p.args()
			if address := flagValue(args, "address"); address != socket && !sameFile(address, socket) {
				continue // its containerd has a note
			}
			if namespace := flagValue(args, "namespace"); !d.config.owns(namespace) {
				strangers = append(strangers, fmt.Errorf("the shims of containerd namespace %q are left alone: they are not Docker's", namespace))
				continue
			}
		} else if !isChild {
			if d.containerd.pid != 0 { // or it may be Docker's, about to be found
				strangers = append(strangers, fmt.Errorf("the containerd with PID %d is left alone: Docker uses the one at %s", pid, socket))
			}
			continue
		}
		helpers = append(helpers, p)
	}
	return helpers, strangers
}

// isContained reports whether a process belongs to a container or a pod. One
// in a container may share our PID namespace, but has a root of its own; the
// shims of Kata and gVisor join their pod's cgroup.
func (d daemons) isContained(cgroups *cgroup.Host, p process) bool {
	if !p.inOurPIDNamespace() || !sameFile(procFile(p.pid, "root"), procFile(d.dockerd.pid, "root")) {
		return true
	}
	path, _ := cgroups.PathOf(p.pid)
	return cgroup.InPodTree(path)
}
