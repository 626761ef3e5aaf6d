package translate

import (
	"path/filepath"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "github.com/dockshim/dockshim/proto"
)

// Confinement is what security agents ask of a container, beyond its status.
type Confinement struct {
	Privileged, ReadonlyRoot, NoNewPrivileges bool
	HostIPC, HostPID                          bool
	OOMScore                                  int
	WorkingDir                                string
}

// RuntimeSpec is the part of a container's OCI spec that agents read from its verbose status. It never
// holds the command or the environment, where secrets may be.
func RuntimeSpec(o *Object, pod *pb.Sandbox, resources *runtimeapi.LinuxContainerResources, cgroupsPath, netNS string) *specs.Spec {
	user := o.Container.GetUser()
	spec := &specs.Spec{
		Version:     specs.Version,
		Root:        &specs.Root{Path: "rootfs", Readonly: o.ReadonlyRoot},
		Annotations: runtimeAnnotations(o, pod),
		Process: &specs.Process{
			Terminal: o.TTY, Cwd: filepath.Join("/", o.WorkingDir), NoNewPrivileges: o.NoNewPrivileges, OOMScoreAdj: new(o.OOMScore),
			User: specs.User{UID: uint32(user.GetUid()), GID: uint32(user.GetGid())},
		},
		Linux: &specs.Linux{CgroupsPath: cgroupsPath, Resources: runtimeResources(resources)},
	}
	for _, gid := range user.GetSupplementalGroups() {
		spec.Process.User.AdditionalGids = append(spec.Process.User.AdditionalGids, uint32(gid))
	}
	for _, m := range o.Container.GetMounts() {
		options := []string{"rbind", "rprivate", "rw"}
		if propagation, set := propagations[m.GetPropagation()]; set {
			options[1] = string(propagation)
		}
		if m.GetReadonly() {
			options[2] = "ro"
		}
		spec.Mounts = append(spec.Mounts, specs.Mount{Destination: m.GetContainerPath(), Source: m.GetHostPath(), Type: "bind", Options: options})
	}
	// A namespace that is not listed is the host's.
	isolate := func(isHosts bool, kind specs.LinuxNamespaceType, path string) {
		if !isHosts {
			spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: kind, Path: path})
		}
	}
	isolate(false, specs.MountNamespace, "")
	isolate(o.HostPID, specs.PIDNamespace, "")
	isolate(o.HostIPC, specs.IPCNamespace, "")
	isolate(o.HostUTS, specs.UTSNamespace, "")
	isolate(HostNetwork(pod), specs.NetworkNamespace, netNS)
	return spec
}

func runtimeAnnotations(o *Object, pod *pb.Sandbox) map[string]string {
	const prefix = "io.kubernetes.cri."
	annotations := map[string]string{
		prefix + "container-type":    "sandbox",
		prefix + "sandbox-id":        o.ID,
		prefix + "sandbox-name":      pod.GetMetadata().GetName(),
		prefix + "sandbox-namespace": pod.GetMetadata().GetNamespace(),
		prefix + "sandbox-uid":       pod.GetMetadata().GetUid(),
	}
	if c := o.Container; c != nil {
		annotations[prefix+"container-type"], annotations[prefix+"sandbox-id"] = "container", c.GetSandboxId()
		annotations[prefix+"container-name"], annotations[prefix+"image-name"] = c.GetMetadata().GetName(), c.GetImage().GetImage()
	}
	return annotations
}

func runtimeResources(r *runtimeapi.LinuxContainerResources) *specs.LinuxResources {
	return &specs.LinuxResources{
		Memory: &specs.LinuxMemory{Limit: ifSet(r.GetMemoryLimitInBytes())},
		CPU: &specs.LinuxCPU{
			Shares: ifSet(uint64(r.GetCpuShares())), Quota: ifSet(r.GetCpuQuota()), Period: ifSet(uint64(r.GetCpuPeriod())),
			Cpus: r.GetCpusetCpus(), Mems: r.GetCpusetMems(),
		},
		Unified: r.GetUnified(),
	}
}

func ifSet[N int64 | uint64](n N) *N {
	if n == 0 {
		return nil
	}
	return &n
}
