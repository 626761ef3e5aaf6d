package nri

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/containerd/nri/pkg/api"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/network"
)

// inspectTimeout keeps a container that is stuck in Docker from holding up the events of others.
const inspectTimeout = 5 * time.Second

// details are what the mirror doesn't keep of a container.
type details struct {
	process    *translate.ProcessDetails
	adjustment oci.Adjustment
}

func (h *Host) fetchDetails(ctx context.Context, c *translate.Object) error {
	if known := h.lookUp(c.ID); known != nil {
		return h.fetchInto(ctx, c, nil, known)
	}
	return nil
}

// fetchInto takes the edits of a container that is being created, which are saved only once plugins have answered.
func (h *Host) fetchInto(ctx context.Context, c *translate.Object, edits *oci.Edits, known *announced) error {
	if known.details.Load() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	inspected, err := h.containers.Docker.Engine.InspectContainer(ctx, c.ID)
	if err != nil {
		return err
	}
	var hostname string
	if p := h.containers.Pods.Get(c.Container.GetSandboxId()); p != nil {
		hostname = p.Placement.GetHostname()
	}
	fetched := &details{process: translate.ProcessFromInspect(inspected, hostname)}
	if fetched.process.Privileged {
		addNodesDevices(fetched.process.Devices)
	}
	if edits == nil {
		edits, _ = oci.NodeStore.Folder(c.ID).Load() // It has none without the wrapper.
	}
	if edits != nil {
		fetched.adjustment = edits.Adjustment
		fetched.process.CDIDevices = append(fetched.process.CDIDevices, edits.CDIDevices...)
	}
	known.details.Store(fetched)
	return nil
}

// mayHavePlugins spares a node that has none the work of describing its containers at each start of dockshim.
func (h *Host) mayHavePlugins() bool {
	installed, _ := os.ReadDir(cmp.Or(h.config.PluginDir, Defaults.PluginDir))
	return h.firstSyncIsOver.Swap(true) || len(installed) > 0
}

// podWithID returns a pod that has nothing but the id, if it is gone.
func (h *Host) podWithID(id string) *pod.Pod {
	return cmp.Or(h.containers.Pods.Get(id), &pod.Pod{ID: id})
}

func (h *Host) describePodOf(c *translate.Object) *api.PodSandbox {
	return h.describePod(h.podWithID(c.Container.GetSandboxId()))
}

// specOf describes a container, or a pod's holder, as an OCI spec would.
func (h *Host) specOf(o *translate.Object, p *pod.Pod, cgroup string) *specs.Spec {
	return translate.RuntimeSpec(o, p.Sandbox, h.containers.Limits.Of(o), h.containers.Node().CgroupInSpec(o, cgroup),
		network.NamespacePath(p.ID), cmp.Or(p.Holder, &pod.Holder{}).Pid)
}

func (h *Host) describePod(p *pod.Pod) *api.PodSandbox {
	holder, metadata := cmp.Or(p.Holder, &pod.Holder{}), p.Sandbox.GetMetadata()
	spec := h.specOf(&translate.Object{ID: p.ID, State: holder.State}, p, holder.Cgroup)
	namespaces := slices.DeleteFunc(spec.Linux.Namespaces, func(n specs.LinuxNamespace) bool {
		return n.Type == specs.NetworkNamespace && p.Record.GetAttachment() == nil
	})
	described := &api.PodSandbox{
		Id: p.ID, Name: metadata.GetName(), Uid: metadata.GetUid(), Namespace: metadata.GetNamespace(),
		Labels: p.Sandbox.GetLabels(), Annotations: joined(p.Sandbox.GetAnnotations(), spec.Annotations),
		RuntimeHandler: p.Sandbox.GetRuntimeHandler(), Pid: uint32(holder.Pid),
		Linux: &api.LinuxPodSandbox{
			PodOverhead: describeResources(p.Record.GetOverhead()), PodResources: describeResources(p.Record.GetResources()),
			CgroupParent: h.containers.Node().KubeletsParent(p.Placement.GetCgroupParent()), CgroupsPath: spec.Linux.CgroupsPath,
			Namespaces: api.FromOCILinuxNamespaces(namespaces),
		},
	}
	if known := h.lookUp(p.ID); known != nil {
		described.Ips = known.ips
	}
	return described
}

// describe builds what containerd takes from a container's OCI spec. Docker writes its own only at the start.
func (h *Host) describe(c *translate.Object) *api.Container {
	known := cmp.Or(h.lookUp(c.ID), &announced{})
	d, record := cmp.Or(known.details.Load(), &details{process: &translate.ProcessDetails{}}), c.Container
	spec := h.specOf(c, h.podWithID(record.GetSandboxId()), h.containers.CgroupOf(c))
	spec.Annotations = joined(spec.Annotations, record.GetAnnotations())
	spec.Process.Args, spec.Process.Env, spec.Process.Rlimits = d.process.Args, d.process.Env, d.process.Rlimits
	spec.Linux.Devices, spec.Linux.Resources = describeDevices(d.process.Devices), describeResources(h.containers.Limits.Of(c)).ToOCI()
	if len(d.process.Mounts) > 0 {
		spec.Mounts = d.process.Mounts
	}
	if adjusted, err := d.adjustment.Adjusted(spec); err == nil {
		spec = adjusted
	} else {
		klog.ErrorS(err, "Cannot show NRI plugins how a container was adjusted", "id", c.ID)
	}

	described := &api.Container{
		Id: c.ID, PodSandboxId: record.GetSandboxId(), Name: record.GetMetadata().GetName(), Image: h.describeImage(c),
		State: api.ContainerState_CONTAINER_UNKNOWN, Pid: uint32(c.Pid), ExitCode: c.ExitCode, StatusReason: c.Reason, StatusMessage: c.Message,
		CreatedAt: c.CreatedAt(), StartedAt: c.StartedAt, FinishedAt: c.FinishedAt,
		Labels: maps.Clone(record.GetLabels()), Annotations: spec.Annotations,
		Args: slices.Clone(spec.Process.Args), Env: slices.Clone(spec.Process.Env), Mounts: api.FromOCIMounts(spec.Mounts), Hooks: api.FromOCIHooks(spec.Hooks),
		User:  &api.User{Uid: spec.Process.User.UID, Gid: spec.Process.User.GID, AdditionalGids: spec.Process.User.AdditionalGids},
		Linux: describeLinux(spec, record.GetSeccomp()),
	}
	switch {
	case c.Exited() || known.stopped.Load():
		described.State = api.ContainerState_CONTAINER_STOPPED
	case c.Running():
		described.State = api.ContainerState_CONTAINER_RUNNING
	case c.NeverStarted():
		described.State = api.ContainerState_CONTAINER_CREATED
	}
	for _, limit := range spec.Process.Rlimits {
		described.Rlimits = append(described.Rlimits, &api.POSIXRlimit{Type: limit.Type, Soft: limit.Soft, Hard: limit.Hard})
	}
	for _, name := range d.process.CDIDevices {
		described.CDIDevices = append(described.CDIDevices, &api.CDIDevice{Name: name})
	}
	return described
}

func (h *Host) describeImage(c *translate.Object) *api.Image {
	image := &api.Image{Name: c.Container.GetImage().GetImage()}
	_, image.Digest, _ = strings.Cut(c.Container.GetImageRef(), "@")
	if !h.containers.Node().ContainerdStore { // There, an image's id is the digest of its manifest.
		image.ConfigDigest = c.Container.GetImageId()
	}
	return image
}

func describeLinux(spec *specs.Spec, seccomp *runtimeapi.SecurityProfile) *api.LinuxContainer {
	linux := &api.LinuxContainer{
		Namespaces: api.FromOCILinuxNamespaces(spec.Linux.Namespaces), Devices: api.FromOCILinuxDevices(spec.Linux.Devices),
		Resources: api.FromOCILinuxResources(spec.Linux.Resources, nil), OomScoreAdj: api.Int(spec.Process.OOMScoreAdj),
		CgroupsPath: spec.Linux.CgroupsPath, Sysctl: spec.Linux.Sysctl, NetDevices: api.FromOCILinuxNetDevices(spec.Linux.NetDevices),
		IoPriority: api.FromOCILinuxIOPriority(spec.Process.IOPriority), Scheduler: api.FromOCILinuxScheduler(spec.Process.Scheduler),
	}
	if seccomp != nil {
		linux.SeccompProfile = &api.SecurityProfile{
			ProfileType: api.SecurityProfile_ProfileType(seccomp.GetProfileType()), LocalhostRef: seccomp.GetLocalhostRef(),
		}
	}
	if spec.Linux.Seccomp != nil {
		linux.SeccompPolicy = api.FromOCILinuxSeccomp(spec.Linux.Seccomp)
	}
	if rdt := spec.Linux.IntelRdt; rdt != nil {
		linux.Rdt = &api.LinuxRdt{ClosId: api.String(rdt.ClosID), Schemata: api.RepeatedString(rdt.Schemata), EnableMonitoring: api.Bool(rdt.EnableMonitoring)}
	}
	return linux
}

// joined returns a new map, in which the second outranks the first.
func joined(first, second map[string]string) map[string]string {
	both := map[string]string{}
	maps.Copy(both, first)
	maps.Copy(both, second)
	return both
}
