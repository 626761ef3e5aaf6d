package takeover

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/host/proc"
)

const (
	program               = "cri-dockerd"
	defaultDockerEndpoint = "unix:///var/run/docker.sock"
)

// CheckStopped fails if a cri-dockerd runs on the Docker at an endpoint. It gives one that is ending a moment.
// It looks at processes, since a call to cri-dockerd's socket would have systemd start it.
func CheckStopped(dockerEndpoint string) (err error) {
	calls.WaitForRelease(func() bool {
		err = nil
		pids := proc.Named(program)
		if i := slices.IndexFunc(pids, func(pid int) bool { return isCRIDockerd(pid) && usesDocker(pid, dockerEndpoint) }); i >= 0 {
			err = fmt.Errorf("cri-dockerd is running on the same Docker, as process %d", pids[i])
		}
		return err != nil
	})
	return err
}

// StopAdvice says what to do about the error of CheckStopped.
const StopAdvice = "stop it first, as with systemctl disable --now cri-docker.socket cri-docker.service"

// isCRIDockerd passes over dockshim under that name, a script that starts it, and what any user could run to keep it down.
func isCRIDockerd(pid int) bool {
	return strings.HasPrefix(proc.Program(pid), program) && !proc.SameFile(proc.Path(pid, "exe"), "/proc/self/exe") && proc.OwnedByRoot(pid)
}

// usesDocker goes by what the process's endpoint leads to, as a node in a container has another Docker at the same path.
func usesDocker(pid int, ours string) bool {
	theirs := cmp.Or(proc.ArgsOf(pid).Flag("docker-endpoint"), defaultDockerEndpoint)
	socket, isLocal := strings.CutPrefix(theirs, "unix://")
	if !isLocal {
		return theirs == ours && proc.SameFile(proc.Path(pid, "ns/net"), "/proc/self/ns/net") && proc.SameFile(proc.Path(pid, "root"), "/")
	}
	socket, ours = proc.Resolve(pid, socket), strings.TrimPrefix(ours, "unix://")
	// While Docker is stopped, only its socket's folder exists.
	return proc.SameFile(socket, ours) || filepath.Base(socket) == filepath.Base(ours) && proc.SameFile(filepath.Dir(socket), filepath.Dir(ours))
}
