package translate

import (
	"cmp"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/dockshim/dockshim/internal/agent/holder"
	pb "github.com/dockshim/dockshim/proto"
)

// holderUser is the pause image's.
const holderUser = 65535

// HeldSandbox is a sandbox whose holder is a process of ours.
type HeldSandbox struct {
	Sandbox   *pb.Sandbox
	Placement *pb.Placement
	Holder    holder.Spec
}

// HolderSpec is SandboxSpec for a runtime that has passed its trial.
func HolderSpec(in SandboxInput, launcher pb.Launcher, trial *pb.TrialResult, nodeName string) (HeldSandbox, error) {
	sandbox, security := sandboxRecord(in), in.Config.GetLinux().GetSecurityContext()
	hostUTS := HostNetwork(sandbox) && in.Config.GetHostname() == ""
	placement := &pb.Placement{
		CgroupParent: in.CgroupParent, Runtime: in.Runtime, Launcher: launcher, Trial: trial, Runsc: in.Runsc,
		Hostname: cmp.Or(in.Config.GetHostname(), nodeName), HostUts: hostUTS,
	}
	spec := holder.Spec{Namespaces: podNamespaces(sandbox, placement), Hostname: in.Config.GetHostname()}
	// The holder is confined more tightly than any profile would, but a profile that can't be had is still an error.
	_, err := confinement(security, in.Seccomp, in.Features)
	spec.UID, spec.GID = uint32(security.GetRunAsUser().GetValue()), uint32(security.GetRunAsGroup().GetValue())
	spec.UID, spec.GID = cmp.Or(spec.UID, holderUser), cmp.Or(spec.GID, holderUser)
	if users := PodUsers(sandbox); users != nil {
		spec.UIDs, spec.GIDs = users.UIDs, users.GIDs
		spec.UID, spec.GID = min(spec.UID, users.UIDs.Size-1), min(spec.GID, users.GIDs.Size-1)
		if !trial.GetUserNamespaces() {
			err = unsupported(usernsField, "they failed their trial on this node: "+trial.GetUserNamespacesProblem())
		}
	}
	if in.Runsc != nil {
		spec.GVisorSysctls, err = podSysctls(in.Config), cmp.Or(checkForGVisor(sandbox), err)
	}
	return HeldSandbox{sandbox, placement, spec}, cmp.Or(in.Features.check(), err, setHolderSysctls(&spec, in.Config))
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

// HolderConfinement is what an inspect would tell of a holder process.
func HolderConfinement(sandbox *pb.Sandbox, minOOMScore int64) Confinement {
	hostPID := sandbox.GetNamespaces().GetPid() == nodeMode
	return Confinement{
		ReadonlyRoot: true, NoNewPrivileges: true, OOMScore: int(max(SandboxOOMScore, minOOMScore)),
		HostIPC: sandbox.GetNamespaces().GetIpc() == nodeMode, HostPID: hostPID, OwnPID: !hostPID,
	}
}
