package translate

import (
	"fmt"
	"path/filepath"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "github.com/dockshim/dockshim/proto"
)

// Confinement is what security agents ask of a container, beyond its status.
type Confinement struct {
	Privileged, ReadonlyRoot, NoNewPrivileges bool
	HostIPC, HostPID, OwnPID                  bool
	OOMScore                                  int
	WorkingDir                                string
}

// PodNamespaces says where a pod's containers find its namespaces.
type PodNamespaces struct {
	Sandbox   *pb.Sandbox
	HolderPID int
	NetNS     string
	SharesUTS bool // Docker can't share that one with a pause container.
}

// RuntimeSpec is the part of a container's OCI spec that agents read from its verbose status. It never
// holds the command or the environment, where secrets may be.
func RuntimeSpec(o *Object, resources *runtimeapi.LinuxContainerResources, cgroupsPath string, pod PodNamespaces) *specs.Spec {
	user := o.Container.GetUser()
	spec := &specs.Spec{
		Version:     specs.Version,
		Root:        &specs.Root{Path: "rootfs", Readonly: o.ReadonlyRoot},
		Annotations: runtimeAnnotations(o, pod.Sandbox),
		Process: &specs.Process{
			Terminal: o.TTY, Cwd: filepath.Join("/", o.WorkingDir), NoNewPrivileges: o.NoNewPrivileges, OOMScoreAdj: new(o.OOMScore),
			User: specs.User{UID: uint32(user.GetUid()), GID: uint32(user.GetGid())},
		},
		Linux: &specs.Linux{CgroupsPath: cgroupsPath, Resources: RuntimeResources(resources)},
	}
	for _, gid := range user.GetSupplementalGroups() {
		spec.Process.User.AdditionalGids = append(spec.Process.User.AdditionalGids, uint32(gid))
	}
	for _, m := range o.Container.GetMounts() {
		options := []string{"rbind", "rprivate", "rw"}
		if propagation, set := Propagations[m.GetPropagation()]; set {
			options[1] = string(propagation)
		}
		if m.GetReadonly() {
			options[2] = "ro"
		}
		options = append(options, m.GetMountOptions()...)
		spec.Mounts = append(spec.Mounts, specs.Mount{Destination: m.GetContainerPath(), Source: m.GetHostPath(), Type: "bind", Options: options})
	}
	// A sandbox lists the namespaces that it doesn't share with the host. A container lists where it joins its pod's.
	spec.Linux.Namespaces = []specs.LinuxNamespace{{Type: specs.MountNamespace}}
	list := func(kind specs.LinuxNamespaceType, file string, isHosts, isOwn bool) {
		namespace := specs.LinuxNamespace{Type: kind}
		switch {
		case o.Container == nil && isHosts:
			return
		case kind == specs.NetworkNamespace && !isHosts:
			namespace.Path = pod.NetNS
		case o.Container != nil && !isOwn:
			namespace.Path = fmt.Sprintf("/proc/%d/ns/%s", pod.HolderPID, file)
		}
		spec.Linux.Namespaces = append(spec.Linux.Namespaces, namespace)
	}
	list(specs.PIDNamespace, "pid", o.HostPID, o.OwnPID && !o.Container.GetJoinsHoldersPids())
	list(specs.IPCNamespace, "ipc", o.HostIPC, false)
	list(specs.UTSNamespace, "uts", o.HostUTS, !o.HostUTS && !pod.SharesUTS)
	list(specs.NetworkNamespace, "net", HostNetwork(pod.Sandbox), false)
	if users := PodUsers(pod.Sandbox); users != nil {
		list(specs.UserNamespace, "user", false, false)
		spec.Linux.UIDMappings, spec.Linux.GIDMappings = []specs.LinuxIDMapping{users.UIDs}, []specs.LinuxIDMapping{users.GIDs}
	}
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

// RuntimeResources leaves out huge pages, and the limits that are not set.
func RuntimeResources(r *runtimeapi.LinuxContainerResources) *specs.LinuxResources {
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
