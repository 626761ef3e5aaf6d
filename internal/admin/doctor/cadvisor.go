package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/feature/cadvisor"
	"github.com/dockshim/dockshim/internal/host/proc"
	"github.com/dockshim/dockshim/internal/host/shimbinary"
	pb "github.com/dockshim/dockshim/proto"
)

// lastMinorWithFlag is the last Kubernetes whose kubelet takes --containerd. Later ones refuse to start with it.
const lastMinorWithFlag = 36

// checkCAdvisor says whether the kubelet's cAdvisor looks where dockshim keeps its records.
func checkCAdvisor(ctx context.Context, daemon *docker.Daemon, config Config) *pb.Finding {
	const c check = "kubelet metrics"
	if !config.CAdvisorRecords {
		return c.ok("off, by --cadvisor-records=false: they name no container")
	}
	socket, kubelets := daemon.ContainerdSocket(), kubeletsSocket()
	dockers, err := os.Stat(socket)
	if err != nil {
		return c.warn("they name no container, as Docker's containerd is not found: "+err.Error(), containerdRemedy("", 0))
	}
	if looksAt, err := os.Stat(kubelets); err != nil || !os.SameFile(dockers, looksAt) {
		return c.warn(fmt.Sprintf("they name no container: Docker's containerd is at %s, and the kubelet looks at %s", socket, kubelets),
			containerdRemedy(socket, kubeletMinor(ctx)))
	}
	if _, err := shimbinary.Load(); errors.Is(err, shimbinary.ErrMissing) {
		return c.warn(err.Error()+": dockshim stands in for it, which costs each container more CPU", shimbinary.MissingRemedy)
	}
	return c.ok("they name containers, through " + socket)
}

// containerdRemedy takes the socket of Docker's containerd and the kubelet's minor version, each zero if unknown.
func containerdRemedy(socket string, minor int) string {
	const service = `drain the node, run containerd as a service (systemctl enable --now containerd), set "containerd": "` +
		cadvisor.UsualSocket + `" for dockerd, and restart Docker and then the kubelet, without any --containerd flag`
	switch flag := "restart the kubelet with --containerd=" + socket; {
	case socket == "" || minor > lastMinorWithFlag:
		return service
	case minor == 0:
		return fmt.Sprintf("%s; or, up to Kubernetes 1.%d, just %s", service, lastMinorWithFlag, flag)
	default:
		return fmt.Sprintf("%s; as Kubernetes 1.%d drops that flag, before then %s", flag, lastMinorWithFlag+1, service)
	}
}

// kubeletMinor asks the kubelet on PATH, and not a running one's program: any pod can call a process that.
func kubeletMinor(ctx context.Context) (minor int) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	version, _ := exec.CommandContext(ctx, "kubelet", "--version").Output()
	_, _ = fmt.Sscanf(string(version), "Kubernetes v1.%d", &minor) // Zero is for a kubelet that doesn't tell.
	return minor
}

// kubeletsSocket returns where the running kubelet looks for containerd, or where one would by default.
func kubeletsSocket() string {
	for _, pid := range proc.Named("kubelet") {
		if socket := proc.ArgsOf(pid).Flag("containerd"); socket != "" {
			return strings.TrimPrefix(socket, "unix://")
		}
	}
	return cadvisor.UsualSocket
}
