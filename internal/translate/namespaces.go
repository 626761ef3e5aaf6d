package translate

import (
	"github.com/docker/docker/api/types/container"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	nodeMode      = runtimeapi.NamespaceMode_NODE
	containerMode = runtimeapi.NamespaceMode_CONTAINER
	targetMode    = runtimeapi.NamespaceMode_TARGET
)

func checkNamespaces(options *runtimeapi.NamespaceOption) error {
	userns := options.GetUsernsOptions()
	switch {
	case userns != nil && (userns.GetMode() != nodeMode || len(userns.GetUids())+len(userns.GetGids()) > 0):
		return unsupported(namespacesField+".userns_options", "Docker has no user namespaces for single pods")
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
func joinNamespaces(host *container.HostConfig, options *runtimeapi.NamespaceOption, in ContainerInput) error {
	pod, inPause := in.Sandbox.GetNamespaces(), "container:"+in.Placement.GetPauseId()
	if options.GetNetwork() == nodeMode && pod.GetNetwork() != nodeMode {
		return invalid(namespacesField+".network", "is NODE, but the sandbox has a network of its own")
	}
	host.NetworkMode = container.NetworkMode(inPause)

	// Docker can't share a UTS namespace. It copies the host name, and we the domain name.
	if in.Placement.GetHostUts() {
		host.UTSMode = "host"
	}
	host.Sysctls = in.Sandbox.GetUtsSysctls()

	switch {
	case options.GetIpc() == containerMode:
		host.IpcMode = container.IPCModePrivate
	case options.GetIpc() == nodeMode || pod.GetIpc() == nodeMode:
		host.IpcMode = container.IPCModeHost
	default:
		host.IpcMode = container.IpcMode(inPause)
	}

	switch {
	case options.GetPid() == containerMode:
	case options.GetPid() == targetMode:
		host.PidMode = container.PidMode("container:" + in.TargetID)
	case options.GetPid() == nodeMode || pod.GetPid() == nodeMode:
		host.PidMode = "host"
	default:
		host.PidMode = container.PidMode(inPause)
	}
	return nil
}
