package translate

import (
	"cmp"
	"math"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/oci"
	pb "github.com/dockshim/dockshim/proto"
)

const usernsField = namespacesField + ".userns_options"

// OwnUsers reports whether a user namespace is asked for. It is false without options, although the mode's zero value is POD.
func OwnUsers(options *runtimeapi.NamespaceOption) bool {
	return options.GetUsernsOptions() != nil && options.GetUsernsOptions().GetMode() == runtimeapi.NamespaceMode_POD
}

// checkUserNamespace takes what containerd does: one range of uids and one of gids, each starting at root.
func checkUserNamespace(options *runtimeapi.NamespaceOption) error {
	userns := options.GetUsernsOptions()
	switch {
	case userns == nil:
		return nil
	case userns.GetMode() == nodeMode && len(userns.GetUids())+len(userns.GetGids()) > 0:
		return invalid(usernsField, "mode NODE takes no mappings")
	case userns.GetMode() == nodeMode:
		return nil
	case !OwnUsers(options):
		return invalid(usernsField+".mode", "must be POD or NODE")
	case options.GetIpc() == nodeMode || options.GetPid() == nodeMode:
		return invalid(usernsField, "can't be given with the node's IPC or PID namespace")
	}
	check := func(field string, mappings []*runtimeapi.IDMapping) error {
		if len(mappings) != 1 {
			return invalid(usernsField+field, "must be exactly one mapping")
		} else if m := mappings[0]; m.GetContainerId() != 0 || m.GetLength() == 0 || m.GetLength() > math.MaxUint32-m.GetHostId() {
			return invalid(usernsField+field, "must map a range of ids that starts at 0 in the container")
		}
		return nil
	}
	return cmp.Or(check(".uids", userns.GetUids()), check(".gids", userns.GetGids()))
}

// PodUsers returns nil for a pod in the node's user namespace.
func PodUsers(sandbox *pb.Sandbox) *oci.Users {
	userns := sandbox.GetNamespaces().GetUsernsOptions()
	if !OwnUsers(sandbox.GetNamespaces()) || len(userns.GetUids()) == 0 || len(userns.GetGids()) == 0 {
		return nil
	}
	mapping := func(m *runtimeapi.IDMapping) specs.LinuxIDMapping {
		return specs.LinuxIDMapping{HostID: m.GetHostId(), Size: m.GetLength()}
	}
	return &oci.Users{UIDs: mapping(userns.GetUids()[0]), GIDs: mapping(userns.GetGids()[0])}
}

// checkSameUsers refuses a container that asks for another user namespace than its pod's. One that doesn't say gets the pod's.
func checkSameUsers(options *runtimeapi.NamespaceOption, sandbox *pb.Sandbox) error {
	asked, pods := options.GetUsernsOptions(), sandbox.GetNamespaces()
	switch {
	case OwnUsers(pods) && (options.GetIpc() == nodeMode || options.GetPid() == nodeMode):
		return invalid(namespacesField, "a pod with a user namespace can't use the node's IPC or PID namespace")
	case asked == nil || !OwnUsers(options) && !OwnUsers(pods) || proto.Equal(asked, pods.GetUsernsOptions()):
		return nil
	}
	return invalid(usernsField, "differs from the sandbox's")
}

// mountIDMap says whether a mount is id-mapped. The kubelet only ever asks for the pod's own mappings.
func mountIDMap(field string, m *runtimeapi.Mount, sandbox *pb.Sandbox) (oci.IDMap, error) {
	const onlyPods = "a mount can only have the mappings of its pod's user namespace"
	pods := sandbox.GetNamespaces().GetUsernsOptions()
	same := func(a, b []*runtimeapi.IDMapping) bool {
		return slices.EqualFunc(a, b, func(a, b *runtimeapi.IDMapping) bool { return proto.Equal(a, b) })
	}
	switch none := len(m.GetUidMappings())+len(m.GetGidMappings()) == 0; {
	case !none && !same(m.GetUidMappings(), pods.GetUids()):
		return "", unsupported(field+".uidMappings", onlyPods)
	case !none && !same(m.GetGidMappings(), pods.GetGids()):
		return "", unsupported(field+".gidMappings", onlyPods)
	case m.GetImage() != nil && PodUsers(sandbox) != nil:
		return oci.MapIfPossible, nil // Docker mounts an image as an overlay, which few kernels can id-map.
	case none:
		return "", nil
	}
	return oci.MustMap, nil
}
