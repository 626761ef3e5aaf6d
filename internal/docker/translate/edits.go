package translate

import (
	"maps"
	"slices"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
)

const (
	shmPath = "/dev/shm"
	// needsWrapper ends the message for what only the wrapper can do.
	needsWrapper = "it needs a pod without a pause container; see dockshim doctor"
)

// NeedsWrapper refuses what a pod with a pause container can't have.
func NeedsWrapper(what string) error { return unsupported(what, needsWrapper) }

// joinHolder is joinNamespaces for a pod whose holder is a process. Docker is asked for namespaces that
// are cheap and harmless, and the edits replace them.
func joinHolder(spec Spec, options *runtimeapi.NamespaceOption, in ContainerInput) {
	config, host, edits, pod := spec.Config, spec.Host, spec.Edits, in.Sandbox.GetNamespaces()
	host.Runtime, host.Sysctls = in.Placement.GetHook().GetDockerRuntime(), map[string]string{oci.Guard: "1"}
	edits.PodID, edits.Users = in.PodID, PodUsers(in.Sandbox)

	host.NetworkMode = "host"
	if pod.GetNetwork() != nodeMode {
		host.NetworkMode, config.NetworkDisabled = "none", true
	}
	if in.Placement.GetHostUts() {
		host.UTSMode = "host"
	} else {
		config.Hostname = in.Placement.GetHostname() // For the HOSTNAME variable.
	}
	host.IpcMode = ownIPC(options, pod)
	if host.IpcMode == "" {
		host.IpcMode = container.IPCModeNone
	}
	var sharesPID bool
	host.PidMode, sharesPID = ownPID(options, in)

	edits.Join = slices.DeleteFunc(podNamespaces(in.Sandbox, in.Placement), func(kind specs.LinuxNamespaceType) bool {
		return kind == specs.IPCNamespace && !host.IpcMode.IsNone() || kind == specs.PIDNamespace && !sharesPID
	})
}

// podMounts are those that each container has, unless it mounts something else there.
func podMounts(host *container.HostConfig, in ContainerInput) map[string]mount.Mount {
	byTarget := map[string]mount.Mount{}
	for target, source := range in.PodFiles {
		byTarget[target] = mount.Mount{
			Type: mount.TypeBind, Source: source, Target: target,
			ReadOnly: in.Config.GetLinux().GetSecurityContext().GetReadonlyRootfs(),
		}
	}
	if host.IpcMode.IsNone() {
		byTarget[shmPath] = mount.Mount{Type: mount.TypeBind, Source: in.PodShm, Target: shmPath}
	}
	return byTarget
}

// setAmbient lets a drop beat an add, as for other capabilities.
func setAmbient(edits *oci.Edits, asked *runtimeapi.Capability, known []string) error {
	if len(asked.GetAddAmbientCapabilities()) == 0 {
		return nil
	} else if edits == nil {
		return unsupported(securityField+".capabilities.add_ambient_capabilities", needsWrapper)
	}
	names, drop := capabilityNames(asked.GetAddAmbientCapabilities(), known), capabilityNames(asked.GetDropCapabilities(), known)
	if slices.Contains(names, allCapabilities) && !slices.Contains(drop, allCapabilities) {
		names = slices.Clone(known)
	}
	edits.Ambient = slices.DeleteFunc(names, func(name string) bool { return name == allCapabilities || slices.Contains(drop, name) })
	return nil
}

// HookLimits lists huge pages in order, so that equal limits make equal edits.
func HookLimits(small oci.Limits, unified map[string]string, hugepages map[string]uint64) oci.Limits {
	small.Unified = unified
	for _, size := range slices.Sorted(maps.Keys(hugepages)) {
		small.Hugepages = append(small.Hugepages, specs.LinuxHugepageLimit{Pagesize: size, Limit: hugepages[size]})
	}
	return small
}

// TrialSpec describes the container that proves the wrapper. It has no image: the shim binary is mounted
// in it, and sleeps. It also has a folder that holds a writable mount, to try mounts on.
func TrialSpec(unique, dockerRuntime, folder string, node Features) Spec {
	spec := TransientSpec("", unique)
	spec.Config.Entrypoint = []string{"/" + wrapper.TrialName}
	host := newHostConfig("", dockerRuntime, node)
	host.ContainerIDFile, host.NetworkMode, host.IpcMode, host.LogConfig = "", "none", container.IPCModeNone, spec.Host.LogConfig
	host.Sysctls, host.CapDrop, host.OomScoreAdj = map[string]string{oci.Guard: "1"}, []string{allCapabilities}, int(max(0, node.MinOOMScore))
	host.Mounts = []mount.Mount{
		{Type: mount.TypeBind, Source: wrapper.Path, Target: "/" + wrapper.TrialName, ReadOnly: true},
		{Type: mount.TypeBind, Source: folder, Target: TrialMount},
	}
	spec.Host = host
	return spec
}

// TrialMount is where the trial's container has its folder.
const TrialMount = "/trial"
