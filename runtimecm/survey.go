package runtimecm

import (
	"fmt"
	"slices"

	"github.com/prometheus/procfs"

	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/proc"
)

// shimName is what the kernel's 15 bytes keep of every shim's name.
const shimName = "containerd-shim"

// survey searches /proc, but for the PIDs in skip. It returns the daemons'
// shims and children, and why it passed over those that look like them. It
// goes no deeper: below a shim, or below BuildKit's runc, are containers.
func (d daemons) survey(cgroups *cgroup.Host, skip []int) (helpers []process, strangers []error) {
	dockerdUID, _ := d.dockerd.uid()
	if !d.dockerd.alive() {
		return nil, nil
	}
	socket := d.config.containerdSocket()
	procs, _ := procfs.AllProcs()
	for _, candidate := range procs {
		pid := candidate.PID
		if pid == d.dockerd.pid || pid == d.containerd.pid || slices.Contains(skip, pid) {
			continue
		}
		stat, err := candidate.Stat()
		isChild := stat.PPID != 0 && (stat.PPID == d.dockerd.pid || stat.PPID == d.containerd.pid)
		if err != nil || !isChild && stat.Comm != shimName && stat.Comm != roleContainerd {
			continue
		}
		p := process{pid: pid, started: stat.Starttime, name: stat.Comm, role: roleHelper}
		// Anyone can take a shim's name and arguments, but not dockerd's user.
		if uid, ok := p.uid(); !ok || !isChild && uid != dockerdUID || !p.alive() || d.isContained(cgroups, p) {
			continue
		}
		if p.name == shimName {
			p.role = roleShim
			args := proc.ArgsOf(p.pid)
			if address := args.Flag("address"); address != socket && !proc.SameFile(address, socket) {
				continue // its containerd has a note
			}
			if namespace := args.Flag("namespace"); !d.config.owns(namespace) {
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
	if !p.inOurPIDNamespace() || !proc.SameFile(proc.Path(p.pid, "root"), proc.Path(d.dockerd.pid, "root")) {
		return true
	}
	path, _ := cgroups.PathOf(p.pid)
	return cgroup.InPodTree(path)
}
