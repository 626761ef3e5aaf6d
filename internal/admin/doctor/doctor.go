package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/sys/capability"
	"github.com/opencontainers/selinux/go-selinux"

	"github.com/dockshim/dockshim/internal/admin/takeover"
	"github.com/dockshim/dockshim/internal/core/image"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/feature/nri"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/network"
	pb "github.com/dockshim/dockshim/proto"
	"github.com/dockshim/dockshim/runtimecm"
)

// checkTimeout bounds each call to Docker or iptables: a hang is a finding too.
const checkTimeout = 20 * time.Second

// Config holds the settings that are reported or checked. Each is described by its flag.
type Config struct {
	Version, DockerEndpoint, PauseImage, CNIConfDir, StateDir string
	AnyPauseVersion, CAdvisorRecords, PodForwarding           bool
	CNIBinDirs, RuntimeCNIConfDirs, CgroupWritable            []string
	PausePods                                                 pod.PausePods
	Verifiers                                                 image.Verifiers
	// NoMonitor, if set, is the reason why new pods get none.
	NoMonitor string
	// Trial, if set, gives a daemon's result of the trial.
	Trial func() *pb.TrialResult
	// NRISocket is empty if NRI is off. NRIHealth, if set, asks a daemon.
	NRISocket string
	NRIHealth func() nri.Health
}

// Check looks at all that pods need under a config. It makes connections of its own, so it needs no daemon.
func Check(ctx context.Context, config Config) []*pb.Finding {
	return slices.Concat(checkDocker(ctx, config), checkCRIDockerd(config), checkVerifiers(config.Verifiers), []*pb.Finding{
		checkCgroups(), checkCNI(ctx, config), checkNRI(config), checkForwarding(config), checkSwap(), checkCapabilities(),
	})
}

// PodsCanRun reports whether no finding is a failure.
func PodsCanRun(findings []*pb.Finding) bool {
	return !slices.ContainsFunc(findings, func(f *pb.Finding) bool { return f.GetLevel() == pb.Finding_FAIL })
}

// check is the name of a check, and makes its finding.
type check string

func (c check) ok(detail string) *pb.Finding {
	return &pb.Finding{Check: string(c), Level: pb.Finding_OK, Detail: detail}
}

func (c check) warn(detail, remedy string) *pb.Finding {
	return &pb.Finding{Check: string(c), Level: pb.Finding_WARN, Detail: detail, Remedy: remedy}
}

func (c check) fail(detail, remedy string) *pb.Finding {
	return &pb.Finding{Check: string(c), Level: pb.Finding_FAIL, Detail: detail, Remedy: remedy}
}

func checkDocker(ctx context.Context, config Config) []*pb.Finding {
	const c check = "docker"
	engine, err := docker.New(config.DockerEndpoint, checkTimeout, nil)
	if err != nil {
		return []*pb.Finding{c.fail(err.Error(), "set --docker-endpoint to an address such as unix:///var/run/docker.sock")}
	}
	daemon, err := engine.Connect(ctx)
	if err != nil {
		return []*pb.Finding{c.fail(err.Error(), "start Docker 20.10 or later (systemctl start docker), or set --docker-endpoint")}
	}
	result := config.result()
	needsPause := config.PausePods != pod.PauseForNone || holderInfo(config, result).GetKind() == PauseHolder
	return slices.Concat([]*pb.Finding{
		c.ok(fmt.Sprintf("Docker %s, API %s, %s image store", daemon.Version, daemon.APIVersion, imageStore(daemon))),
		checkDriver(cgroup.Driver(daemon.CgroupDriver), cgroup.SystemdRuns()),
		checkLiveRestore(daemon),
		checkConfinement(daemon, selinux.GetEnabled()),
		checkCAdvisor(ctx, daemon, config),
		checkHostPorts(ctx, engine, config.StateDir),
	}, checkHolder(daemon, config, result), checkHandlers(daemon, config),
		[]*pb.Finding{checkPauseImage(ctx, engine, config, needsPause)})
}

// checkCRIDockerd only warns, as a node is checked before the swap.
func checkCRIDockerd(config Config) []*pb.Finding {
	if err := takeover.CheckStopped(config.DockerEndpoint); err != nil {
		return []*pb.Finding{check("cri-dockerd").warn(err.Error(), "until then dockshim will not start")}
	}
	return nil
}

// result is nil where there is no daemon, or it doesn't know yet.
func (c Config) result() *pb.TrialResult {
	if c.Trial == nil {
		return nil
	}
	return c.Trial()
}

func checkDriver(driver cgroup.Driver, systemd bool) *pb.Finding {
	const c check = "cgroup driver"
	const remedy = `set "exec-opts": ["native.cgroupdriver=%s"] in /etc/docker/daemon.json, then restart Docker and the kubelet`
	best := cgroup.Cgroupfs
	if systemd {
		best = cgroup.Systemd
	}
	switch driver {
	case best:
		return c.ok(string(driver))
	case cgroup.Cgroupfs:
		return c.warn("cgroupfs, though systemd manages this machine's cgroups", "drain the node, "+fmt.Sprintf(remedy, best))
	case cgroup.Systemd:
		return c.fail("systemd, which does not run here", fmt.Sprintf(remedy, best))
	}
	return c.fail(fmt.Sprintf("%q: Docker makes no cgroups", driver), "run Docker as root")
}

func checkLiveRestore(daemon *docker.Daemon) *pb.Finding {
	const c check = "live-restore"
	if daemon.LiveRestore {
		return c.ok("on")
	}
	if daemon.Swarm {
		return c.warn("off: a restart of Docker ends every pod", "Docker refuses it in a swarm, so drain the node before a restart")
	}
	return c.warn("off: a restart of Docker ends every pod", `set "live-restore": true in /etc/docker/daemon.json, then systemctl reload docker`)
}

func checkConfinement(daemon *docker.Daemon, kernelHasSELinux bool) *pb.Finding {
	const c check = "confinement"
	switch {
	case daemon.UsernsRemap:
		return c.fail("userns-remap is on: pods would get a writable cgroup tree, so none is started",
			`remove "userns-remap" from /etc/docker/daemon.json, restart Docker, and pull or build its images again`)
	case kernelHasSELinux && !daemon.SELinux:
		return c.warn("the kernel has SELinux, but Docker doesn't use it: pods' SELinux options have no effect",
			`drain the node, set "selinux-enabled": true in /etc/docker/daemon.json, and restart Docker`)
	case daemon.SELinux && daemon.ContainerdStore:
		return c.warn("Docker's containerd image store gives no SELinux label to a container's root, so the policy may let no container start",
			`drain the node, set "features": {"containerd-snapshotter": false} in /etc/docker/daemon.json, and restart Docker`)
	}
	return c.ok("Docker applies what pods ask for")
}

func checkPauseImage(ctx context.Context, engine *docker.Client, config Config, needed bool) *pb.Finding {
	const c check = "pause image"
	if !needed {
		return c.ok("none is needed")
	}
	image := config.PauseImage
	if config.AnyPauseVersion {
		summaries, _ := engine.ListImages(ctx) // Without a list, the named version is the one.
		var tags []string
		for _, summary := range summaries {
			tags = append(tags, summary.RepoTags...)
		}
		image = translate.NewestVersion(image, tags)
	}
	_, err := engine.InspectImage(ctx, image)
	switch {
	case err == nil:
		return c.ok(image)
	case errdefs.IsNotFound(err):
		return c.warn(image+" is absent: the first pod must pull it", "docker pull "+image+", or docker load it if the node is offline")
	}
	return c.fail(err.Error(), "set --pod-infra-container-image to a name that docker image inspect accepts")
}

func checkCgroups() *pb.Finding {
	const c check = "cgroup version"
	const toV2 = "boot with systemd.unified_cgroup_hierarchy=1"
	host, err := cgroup.Detect()
	switch {
	case err != nil:
		return c.fail(err.Error(), toV2+", or mount cgroup2 on /sys/fs/cgroup")
	case host.V2():
		return c.ok("v2")
	}
	return c.warn("v1, which recent kubelets refuse by default", toV2+", or set the kubelet's failCgroupV1: false")
}

// CNICheck names the check of the pod network.
const CNICheck = "CNI"

func checkCNI(ctx context.Context, config Config) *pb.Finding {
	const c check = CNICheck
	pods := network.New(network.Options{ConfDir: config.CNIConfDir, BinDirs: config.CNIBinDirs})
	status := pods.Health(ctx)
	if !status.Ready() {
		return c.fail(status.Problem.Error(), fmt.Sprintf("install a network add-on, or fix or remove the first config in %s and put its plugins in %s; "+
			"until then only host-network pods run", config.CNIConfDir, strings.Join(config.CNIBinDirs, " or ")))
	}
	if missing := pods.MissingIPAM(status); len(missing) > 0 {
		return c.warn(fmt.Sprintf("%s names the IPAM %s, which is not among the plugins", status.File, strings.Join(missing, ", ")),
			"install it, unless the network's own plugin serves it, as Azure's does")
	}
	return c.ok(fmt.Sprintf("network %q from %s, with all its plugins", status.Name, status.File))
}

func checkSwap() *pb.Finding {
	const c check = "swap"
	if err := runtimecm.CheckSwapOff(); err != nil {
		return c.warn(err.Error(), "swapoff -a, or set the kubelet's failSwapOn: false")
	}
	return c.ok("off")
}

func checkCapabilities() *pb.Finding {
	held, err := capability.NewPid2(0)
	if err == nil {
		err = held.Load()
	}
	return judgeCapabilities(func(c capability.Cap) bool { return err == nil && held.Get(capability.EFFECTIVE, c) })
}

func judgeCapabilities(has func(capability.Cap) bool) *pb.Finding {
	const c check = "capabilities"
	const remedy = "run dockshim and dockerd as root, with no capability dropped by their units or by a container around them"
	var missing []string
	// To pin a pod's namespace, run CNI plugins, and enter, read and signal other users' processes.
	for _, needed := range []capability.Cap{
		capability.CAP_SYS_ADMIN, capability.CAP_NET_ADMIN, capability.CAP_SYS_PTRACE, capability.CAP_DAC_OVERRIDE, capability.CAP_KILL,
	} {
		if !has(needed) {
			missing = append(missing, "CAP_"+strings.ToUpper(needed.String()))
		}
	}
	switch {
	case len(missing) > 0:
		return c.fail("missing "+strings.Join(missing, ", "), remedy)
	case !has(capability.CAP_SYS_RESOURCE):
		return c.warn("missing CAP_SYS_RESOURCE: no OOM score can be lowered", remedy)
	}
	return c.ok("none missing")
}
