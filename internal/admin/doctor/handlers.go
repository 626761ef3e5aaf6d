package doctor

import (
	"fmt"
	"maps"
	"slices"

	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/network"
	"github.com/dockshim/dockshim/internal/host/node"
	pb "github.com/dockshim/dockshim/proto"
)

// checkHandlers looks at the settings that name a RuntimeClass handler. One that is misspelled would have no effect.
func checkHandlers(daemon *docker.Daemon, config Config) (findings []*pb.Finding) {
	const c check = "handlers"
	const addIt = `correct the name, or add it to "runtimes" in /etc/docker/daemon.json`
	for _, name := range config.CgroupWritable {
		if _, known := daemon.Runtimes[name]; !known {
			findings = append(findings, c.warn(fmt.Sprintf("--cgroup-writable names %q, which is none of Docker's runtimes", name), addIt))
		} else if host, err := cgroup.Detect(); err == nil && !host.V2() {
			findings = append(findings, c.warn(fmt.Sprintf("--cgroup-writable needs cgroup v2, so the containers of %q are refused", name), "boot with cgroup v2, or remove the setting"))
		}
	}
	dirs, err := network.ParseHandlerDirs(config.RuntimeCNIConfDirs)
	if err != nil {
		return append(findings, c.fail("--runtime-cni-conf-dirs: "+err.Error(), "correct the setting"))
	}
	networks, n := network.New(network.Options{HandlerDirs: dirs, BinDirs: config.CNIBinDirs}), &node.Node{Daemon: daemon}
	for _, name := range slices.Sorted(maps.Keys(dirs)) {
		switch status := networks.StatusFor(name); {
		case !slices.Contains(n.Handlers(), name):
			findings = append(findings, c.warn(fmt.Sprintf("--runtime-cni-conf-dirs names %q, which no pod can have as its handler", name), addIt))
		case !status.Ready():
			findings = append(findings, c.warn(fmt.Sprintf("the pods of %q are refused: %v", name, status.Problem), "put a CNI config in "+dirs[name]+", and install its plugins"))
		default:
			findings = append(findings, c.ok(fmt.Sprintf("the pods of %q get network %q from %s", name, status.Name, status.File)))
		}
	}
	return findings
}
