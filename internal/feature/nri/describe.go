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

	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/devices"
)

// inspectTimeout keeps a container that is stuck in Docker from holding up the events of others.
const inspectTimeout = 5 * time.Second

func (h *Host) fetchDetails(ctx context.Context, c *container.Container) error {
	return h.announced.Get(c.ID).fetch(ctx, func(ctx context.Context) (*translate.ProcessDetails, error) {
		return c.Inspect(ctx, h.pods.GetOrBare(c.PodID))
	})
}

// fetch does nothing for a container that plugins don't know, or whose details are here.
func (a *announced) fetch(ctx context.Context, inspect func(context.Context) (*translate.ProcessDetails, error)) error {
	if a == nil || a.details.Load() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	details, err := inspect(ctx)
	if err == nil {
		a.details.Store(details)
	}
	return err
}

// mayHavePlugins spares a node that has none the work of describing its containers at each start of dockshim.
func (h *Host) mayHavePlugins() bool {
	installed, _ := os.ReadDir(cmp.Or(h.config.PluginDir, Defaults.PluginDir))
	return h.firstSyncIsOver.Swap(true) || len(installed) > 0
}

func (h *Host) describePodOf(c *container.Container) *api.PodSandbox {
	return h.describePod(h.pods.GetOrBare(c.PodID))
}

func (h *Host) describePod(p *pod.Pod) *api.PodSandbox {
	holder, metadata := cmp.Or(p.Holder, &pod.Holder{}), p.Sandbox.GetMetadata()
	spec := p.RuntimeSpec(h.node())
	namespaces := slices.DeleteFunc(spec.Linux.Namespaces, func(n specs.LinuxNamespace) bool {
		return n.Type == specs.NetworkNamespace && p.Record.GetAttachment() == nil
	})
	described := &api.PodSandbox{
		Id: p.ID, Name: metadata.GetName(), Uid: metadata.GetUid(), Namespace: metadata.GetNamespace(),
		Labels: p.Sandbox.GetLabels(), Annotations: joined(p.Sandbox.GetAnnotations(), spec.Annotations),
		RuntimeHandler: p.Sandbox.GetRuntimeHandler(), Pid: uint32(holder.Pid),
		Linux: &api.LinuxPodSandbox{
			PodOverhead: describeResources(p.Record.GetOverhead()), PodResources: describeResources(p.Record.GetResources()),
			CgroupParent: h.node().KubeletsParent(p.Placement.GetCgroupParent()), CgroupsPath: spec.Linux.CgroupsPath,
			Namespaces: api.FromOCILinuxNamespaces(namespaces),
		},
	}
	if known := h.announced.Get(p.ID); known != nil {
		described.Ips = known.ips
	}
	return described
}

// describe builds what containerd takes from a container's OCI spec. Docker writes its own only at the start.
func (h *Host) describe(c *container.Container) *api.Container {
	known := cmp.Or(h.announced.Get(c.ID), &announced{})
	d, record := cmp.Or(known.details.Load(), &translate.ProcessDetails{}), c.Record
	latest := h.containers.Latest(c) // Its limits may have changed while the event waited for its turn.
	spec := latest.RuntimeSpec(h.node(), h.pods.GetOrBare(c.PodID))
	spec.Annotations = joined(spec.Annotations, record.GetAnnotations())
	spec.Process.Args, spec.Process.Env, spec.Process.Rlimits = d.Args, d.Env, d.Rlimits
	spec.Linux.Devices, spec.Linux.Resources = devices.Describe(d.Devices), describeResources(latest.Resources).ToOCI()
	if len(d.Mounts) > 0 {
		spec.Mounts = d.Mounts
	}
	if adjusted, err := d.Adjustment.Adjusted(spec); err == nil {
		spec = adjusted
	} else {
		klog.ErrorS(err, "Cannot show NRI plugins how a container was adjusted", "id", c.ID)
	}

	described := &api.Container{
		Id: c.ID, PodSandboxId: c.PodID, Name: record.GetMetadata().GetName(), Image: h.describeImage(c),
		State: api.ContainerState_CONTAINER_UNKNOWN, Pid: uint32(c.Pid), ExitCode: c.ExitCode, StatusReason: c.Reason, StatusMessage: c.Message,
		CreatedAt: record.GetCreatedAt(), StartedAt: c.StartedAt, FinishedAt: c.FinishedAt,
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
	for _, name := range d.CDIDevices {
		described.CDIDevices = append(described.CDIDevices, &api.CDIDevice{Name: name})
	}
	return described
}

func (h *Host) describeImage(c *container.Container) *api.Image {
	image := &api.Image{Name: c.Record.GetImage().GetImage()}
	_, image.Digest, _ = strings.Cut(c.Record.GetImageRef(), "@")
	if !h.node().ContainerdStore { // There, an image's id is the digest of its manifest.
		image.ConfigDigest = c.Record.GetImageId()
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
