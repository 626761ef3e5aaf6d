package translate

import (
	"fmt"

	pb "github.com/dockshim/dockshim/proto"
)

// checkForGVisor refuses a pod that asks for what is the node's. A sandbox would give it its own instead, without a word.
func checkForGVisor(sandbox *pb.Sandbox) error {
	if options := sandbox.GetNamespaces(); options.GetNetwork() == nodeMode || options.GetPid() == nodeMode || options.GetIpc() == nodeMode {
		return unsupported(namespacesField, "a gVisor pod cannot use the node's network, PID or IPC namespace")
	} else if PodUsers(sandbox) != nil {
		return unsupported(usernsField, "a gVisor pod cannot have a user namespace")
	}
	return nil
}

// joinGVisor follows joinHolder. If the pod has a gVisor sandbox, the container joins that, and not the holder's namespaces.
func joinGVisor(spec Spec, in ContainerInput) error {
	if in.GVisor == nil {
		return nil
	}
	sandbox := *in.GVisor
	spec.Edits.GVisor, spec.Edits.Join = &sandbox, nil
	switch mode := spec.Host.PidMode; {
	case mode.IsHost() || spec.Host.IpcMode.IsHost():
		return unsupported(namespacesField, "a gVisor pod cannot use the node's PID or IPC namespace")
	case in.BlockIO != nil:
		return unsupported("a block I/O class", "a container in a gVisor pod has no cgroup of its own")
	case mode.IsContainer() && !in.Target.GetJoinsHoldersPids():
		sandbox.PIDNamespace = pidNamespaceName(in.Target)
	case mode == "" && !spec.Record.GetJoinsHoldersPids():
		sandbox.PIDNamespace = pidNamespaceName(spec.Record)
	}
	return nil
}

// pidNamespaceName tells apart a pod's containers and their attempts, before Docker has given them ids.
func pidNamespaceName(c *pb.Container) string {
	return fmt.Sprintf("%s-%d", c.GetMetadata().GetName(), c.GetCreatedAt())
}
