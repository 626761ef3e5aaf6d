package translate

import (
	"cmp"
	"slices"

	"github.com/docker/docker/api/types/container"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "github.com/dockshim/dockshim/proto"
)

const (
	nodeMode      = runtimeapi.NamespaceMode_NODE
	containerMode = runtimeapi.NamespaceMode_CONTAINER
	targetMode    = runtimeapi.NamespaceMode_TARGET
)

// shimGroupAnnotation has containerd run a container under the shim process of another, as it does for
// the pods of its own CRI. That spares each container a process, and its start the time to launch one.
const shimGroupAnnotation = "io.containerd.runc.v2.group"

func checkNamespaces(options *runtimeapi.NamespaceOption) error {
	if err := checkUserNamespace(options); err != nil {
		return err
	}
	switch {
	case options.GetNetwork() == containerMode || options.GetNetwork() == targetMode:
		return invalid(namespacesField+".network", "must be POD or NODE")
	case options.GetIpc() == targetMode:
		return invalid(namespacesField+".ipc", "must be POD, CONTAINER or NODE")
	case options.GetPid() == targetMode:
		return required(namespacesField+".target_id", options.GetTargetId())
	}
	return nil
}

func setSandboxNamespaces(config *container.Config, host *container.HostConfig, options *runtimeapi.NamespaceOption) {
	if options.GetNetwork() == nodeMode {
		host.NetworkMode = "host"
		if config.Hostname == "" {
			host.UTSMode = "host"
		}
	} else {
		// This gives an empty namespace for CNI to fill, and skips Docker's slow network set-up.
		host.NetworkMode, config.NetworkDisabled = "none", true
	}
	host.IpcMode = container.IPCModeShareable
	if options.GetIpc() == nodeMode {
		host.IpcMode = container.IPCModeHost
	}
	if options.GetPid() == nodeMode {
		host.PidMode = "host"
	}
}

// joinNamespaces puts a container in its pod.
func joinNamespaces(spec Spec, options *runtimeapi.NamespaceOption, in ContainerInput) error {
	if options.GetNetwork() == nodeMode && !HostNetwork(in.Sandbox) {
		return invalid(namespacesField+".network", "is NODE, but the sandbox has a network of its own")
	}
	if in.Placement.GetPauseId() == "" {
		joinHolder(spec, options, in)
	} else {
		joinPause(spec.Host, options, in)
	}
	return cmp.Or(checkSameUsers(options, in.Sandbox), joinGVisor(spec, in))
}

// joinHolder is joinNamespaces for a pod whose holder is a process. Docker is asked for namespaces that
// are cheap and harmless, and the edits replace them.
func joinHolder(spec Spec, options *runtimeapi.NamespaceOption, in ContainerInput) {
	config, host, edits, pod := spec.Config, spec.Host, spec.Edits, in.Sandbox.GetNamespaces()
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

func joinPause(host *container.HostConfig, options *runtimeapi.NamespaceOption, in ContainerInput) {
	inPause := "container:" + in.Placement.GetPauseId()
	host.NetworkMode = container.NetworkMode(inPause)

	// Docker can't share a UTS namespace. It copies the host name, and we the domain name.
	if in.Placement.GetHostUts() {
		host.UTSMode = "host"
	}
	host.Sysctls = in.Sandbox.GetUtsSysctls()

	host.IpcMode = cmp.Or(ownIPC(options, in.Sandbox.GetNamespaces()), container.IpcMode(inPause))
	var sharesPID bool
	host.PidMode, sharesPID = ownPID(options, in)
	if sharesPID {
		host.PidMode = container.PidMode(inPause)
	}
	if SharesShim(in.Sandbox, in.Features) {
		host.Annotations[shimGroupAnnotation] = in.Placement.GetPauseId()
	}
}

// ownIPC is empty for a container that joins its pod's IPC namespace.
func ownIPC(options, pod *runtimeapi.NamespaceOption) container.IpcMode {
	switch {
	case options.GetIpc() == containerMode:
		return container.IPCModePrivate
	case options.GetIpc() == nodeMode || pod.GetIpc() == nodeMode:
		return container.IPCModeHost
	}
	return ""
}

// ownPID returns a container's PID mode, unless it joins its pod's PID namespace.
func ownPID(options *runtimeapi.NamespaceOption, in ContainerInput) (mode container.PidMode, joinsPod bool) {
	switch {
	case options.GetPid() == containerMode:
		return "", false
	case options.GetPid() == targetMode:
		return container.PidMode("container:" + in.TargetID), false
	case options.GetPid() == nodeMode || in.Sandbox.GetNamespaces().GetPid() == nodeMode:
		return "host", false
	}
	return "", true
}

// SharesShim reports whether a pod's containers may run under one shim process. A shim from before
// an upgrade may run its old runc on a spec that only the new one knows.
func SharesShim(sandbox *pb.Sandbox, node Features) bool {
	return node.ShimBuild != "" && node.ShimBuild == sandbox.GetShimBuild()
}
