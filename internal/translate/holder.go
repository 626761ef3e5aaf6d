package translate

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/holder"
	pb "github.com/dockshim/dockshim/proto"
)

const (
	// holderUser is the pause image's.
	holderUser = 65535

	domainSysctl = "kernel.domainname"
)

// ipcSysctls belong to an IPC namespace, as do those under fs.mqueue.
var ipcSysctls = []string{
	"kernel.msgmax", "kernel.msgmnb", "kernel.msgmni", "kernel.sem",
	"kernel.shmall", "kernel.shmmax", "kernel.shmmni", "kernel.shm_rmid_forced",
}

// HeldSandbox is a sandbox whose holder is a process of ours.
type HeldSandbox struct {
	Sandbox   *pb.Sandbox
	Placement *pb.Placement
	Holder    holder.Spec
}

// HolderSpec is SandboxSpec for a runtime with which the hook works.
func HolderSpec(in SandboxInput, proof *pb.HookProof, nodeName string) (HeldSandbox, error) {
	sandbox, security := sandboxRecord(in), in.Config.GetLinux().GetSecurityContext()
	hostUTS := HostNetwork(sandbox) && in.Config.GetHostname() == ""
	placement := &pb.Placement{
		CgroupParent: in.CgroupParent, Runtime: in.Runtime, Hook: proof,
		Hostname: cmp.Or(in.Config.GetHostname(), nodeName), HostUts: hostUTS,
	}
	spec := holder.Spec{Namespaces: podNamespaces(sandbox, placement), Hostname: in.Config.GetHostname()}
	// The holder is confined more tightly than any profile would, but a profile that can't be had is still an error.
	_, err := confinement(security, in.Seccomp, in.Node)
	spec.UID, spec.GID = uint32(security.GetRunAsUser().GetValue()), uint32(security.GetRunAsGroup().GetValue())
	spec.UID, spec.GID = cmp.Or(spec.UID, holderUser), cmp.Or(spec.GID, holderUser)
	if users := PodUsers(sandbox); users != nil {
		spec.UIDs, spec.GIDs = users.UIDs, users.GIDs
		spec.UID, spec.GID = min(spec.UID, users.UIDs.Size-1), min(spec.GID, users.GIDs.Size-1)
		if !proof.GetUserNamespaces() {
			err = unsupported(usernsField, "they failed their trial on this node: "+proof.GetUserNamespacesProblem())
		}
	}
	return HeldSandbox{sandbox, placement, spec}, firstError([]error{in.Node.check(), err, setHolderSysctls(&spec, in.Config)})
}

// podNamespaces are those that a pod doesn't share with the node.
func podNamespaces(sandbox *pb.Sandbox, placement *pb.Placement) (kinds []specs.LinuxNamespaceType) {
	add := func(kind specs.LinuxNamespaceType, own bool) {
		if own {
			kinds = append(kinds, kind)
		}
	}
	add(specs.UserNamespace, PodUsers(sandbox) != nil)
	add(specs.NetworkNamespace, !HostNetwork(sandbox))
	add(specs.UTSNamespace, !placement.GetHostUts())
	add(specs.IPCNamespace, sandbox.GetNamespaces().GetIpc() != nodeMode)
	add(specs.PIDNamespace, sandbox.GetNamespaces().GetPid() != nodeMode)
	return kinds
}

// setHolderSysctls does for a holder what runc does for a pause container: it refuses any that would change the node.
func setHolderSysctls(spec *holder.Spec, config *runtimeapi.PodSandboxConfig) error {
	sysctls, afterCNI := config.GetLinux().GetSysctls(), NetworkSysctls(config)
	spec.Sysctls = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(sysctls)) {
		var kind specs.LinuxNamespaceType
		switch _, later := afterCNI[name]; {
		case later:
			continue
		case strings.Contains(name, "/") || strings.Contains(name, ".."):
		case strings.HasPrefix(name, "net."):
			kind = specs.NetworkNamespace
		case name == domainSysctl:
			kind = specs.UTSNamespace
		case slices.Contains(ipcSysctls, name) || strings.HasPrefix(name, "fs.mqueue."):
			kind = specs.IPCNamespace
		case strings.HasPrefix(name, "user."):
			kind = specs.UserNamespace
		}
		switch field := "linux.sysctls[" + name + "]"; {
		case kind == "":
			return invalid(field, "not in a separate kernel namespace")
		case !slices.Contains(spec.Namespaces, kind):
			return invalid(field, "not allowed in the host %s namespace", kind)
		case name == domainSysctl:
			spec.Domainname = sysctls[name]
		default:
			spec.Sysctls[strings.ReplaceAll(name, ".", "/")] = sysctls[name]
		}
	}
	return nil
}

// HolderNetworkSysctls are NetworkSysctls, over the defaults that both Docker and containerd give a pause container.
func HolderNetworkSysctls(config *runtimeapi.PodSandboxConfig) map[string]string {
	sysctls := map[string]string{"net.ipv4.ip_unprivileged_port_start": "0"}
	// A user namespace lacks most of this range.
	if !ownUsers(config.GetLinux().GetSecurityContext().GetNamespaceOptions()) {
		sysctls["net.ipv4.ping_group_range"] = "0 2147483647"
	}
	maps.Copy(sysctls, NetworkSysctls(config))
	return sysctls
}

// HolderConfinement is what an inspect would tell of a holder process.
func HolderConfinement(sandbox *pb.Sandbox, minOOMScore int64) Confinement {
	hostPID := sandbox.GetNamespaces().GetPid() == nodeMode
	return Confinement{
		ReadonlyRoot: true, NoNewPrivileges: true, OOMScore: int(max(SandboxOOMScore, minOOMScore)),
		HostIPC: sandbox.GetNamespaces().GetIpc() == nodeMode, HostPID: hostPID, OwnPID: !hostPID,
	}
}
