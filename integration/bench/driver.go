package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// podRoot is the cgroup above all pods.
const podRoot = "/kubepods"

// The kubelet's defaults.
var (
	maskedPaths = strings.Fields(`/proc/asound /proc/acpi /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats
		/proc/timer_list /proc/timer_stats /proc/sched_debug /proc/scsi /sys/firmware /sys/devices/virtual/powercap`)
	readonlyPaths = strings.Fields("/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger")
)

// driver makes the calls that a kubelet would, with labels and annotations of the size that it sends.
type driver struct {
	*testnode.CRI
	ctx         context.Context
	image       string // the id of Busybox
	hostNetwork bool
}

// pod is a sandbox that the driver ran, with its running container.
type pod struct {
	id, container string
	sidecars      []string
	config        *runtimeapi.PodSandboxConfig
}

func (d *driver) namespaces() *runtimeapi.NamespaceOption {
	options := &runtimeapi.NamespaceOption{Pid: runtimeapi.NamespaceMode_CONTAINER}
	if d.hostNetwork {
		options.Network = runtimeapi.NamespaceMode_NODE
	}
	return options
}

func (d *driver) newPod() *pod {
	var random [16]byte
	_, _ = rand.Read(random[:]) // it never fails
	uid := fmt.Sprintf("%x-%x-%x-%x-%x", random[:4], random[4:6], random[6:8], random[8:10], random[10:])
	name := "storefront-7d9c6b5f48-" + strings.ToLower(rand.Text()[:5])
	config := &runtimeapi.PodSandboxConfig{
		Metadata:     &runtimeapi.PodSandboxMetadata{Name: name, Namespace: "production", Uid: uid},
		LogDirectory: "/var/log/pods/production_" + name + "_" + uid,
		DnsConfig:    &runtimeapi.DNSConfig{Servers: []string{"10.96.0.10"}, Searches: []string{"production.svc.cluster.local"}, Options: []string{"ndots:5"}},
		Labels: map[string]string{
			"io.kubernetes.pod.name": name, "io.kubernetes.pod.namespace": "production", "io.kubernetes.pod.uid": uid,
			"app": "storefront", "pod-template-hash": "7d9c6b5f48",
		},
		Annotations: map[string]string{"kubernetes.io/config.seen": time.Now().Format(time.RFC3339Nano), "kubernetes.io/config.source": "api"},
		Linux: &runtimeapi.LinuxPodSandboxConfig{
			CgroupParent: podRoot + "/burstable/pod" + uid,
			SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{
				NamespaceOptions: d.namespaces(),
				Seccomp:          &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_RuntimeDefault},
			},
		},
	}
	if !d.hostNetwork {
		config.Hostname = name
	}
	return &pod{config: config}
}

func (d *driver) runSandbox(p *pod) error {
	resp, err := d.Runtime.RunPodSandbox(d.ctx, &runtimeapi.RunPodSandboxRequest{Config: p.config})
	p.id = resp.GetPodSandboxId()
	return err
}

func (d *driver) create(p *pod, name string, command ...string) (string, error) {
	if err := os.MkdirAll(p.config.GetLogDirectory()+"/"+name, 0o755); err != nil {
		return "", err
	}
	metadata := p.config.GetMetadata()
	resp, err := d.Runtime.CreateContainer(d.ctx, &runtimeapi.CreateContainerRequest{
		PodSandboxId: p.id, SandboxConfig: p.config,
		Config: &runtimeapi.ContainerConfig{
			Metadata: &runtimeapi.ContainerMetadata{Name: name},
			Image:    &runtimeapi.ImageSpec{Image: d.image, UserSpecifiedImage: testnode.Busybox},
			Command:  command,
			LogPath:  name + "/0.log",
			Labels: map[string]string{
				"io.kubernetes.pod.name": metadata.GetName(), "io.kubernetes.pod.namespace": metadata.GetNamespace(),
				"io.kubernetes.pod.uid": metadata.GetUid(), "io.kubernetes.container.name": name,
			},
			Annotations: map[string]string{
				"io.kubernetes.container.hash":                     "5c1f9a3e",
				"io.kubernetes.container.restartCount":             "0",
				"io.kubernetes.container.terminationMessagePath":   "/dev/termination-log",
				"io.kubernetes.container.terminationMessagePolicy": "File",
				"io.kubernetes.pod.terminationGracePeriod":         "30",
			},
			Linux: &runtimeapi.LinuxContainerConfig{
				Resources: &runtimeapi.LinuxContainerResources{CpuShares: 102, MemoryLimitInBytes: 256 << 20, OomScoreAdj: 990},
				SecurityContext: &runtimeapi.LinuxContainerSecurityContext{
					NamespaceOptions: d.namespaces(),
					Seccomp:          &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_Unconfined},
					RunAsUser:        &runtimeapi.Int64Value{},
					MaskedPaths:      maskedPaths,
					ReadonlyPaths:    readonlyPaths,
				},
			},
		},
	})
	return resp.GetContainerId(), err
}

func (d *driver) start(id string) error {
	_, err := d.Runtime.StartContainer(d.ctx, &runtimeapi.StartContainerRequest{ContainerId: id})
	return err
}

func (d *driver) runContainer(p *pod, name string, command ...string) (string, error) {
	id, err := d.create(p, name, command...)
	if err != nil {
		return "", err
	}
	return id, d.start(id)
}

// awaitSuccess asks so often, until a container has exited with 0.
func (d *driver) awaitSuccess(id string, every time.Duration) error {
	for began := time.Now(); time.Since(began) < testnode.Timeout; time.Sleep(every) {
		resp, err := d.Runtime.ContainerStatus(d.ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
		if err != nil {
			return err
		}
		if resp.GetStatus().GetState() == runtimeapi.ContainerState_CONTAINER_EXITED {
			return testnode.Is("the exit code", resp.GetStatus().GetExitCode(), 0)
		}
	}
	return fmt.Errorf("container %s has not exited", id)
}

var idle = []string{"sleep", "86400"}

// startPod runs a sandbox and one container.
func (d *driver) startPod(p *pod) (err error) {
	if err := d.runSandbox(p); err != nil {
		return err
	}
	p.container, err = d.runContainer(p, "server", idle...)
	return err
}

// runJob runs a sandbox, and one container to its end.
func (d *driver) runJob(p *pod) (err error) {
	if err := d.runSandbox(p); err != nil {
		return err
	}
	if p.container, err = d.runContainer(p, "setup", "true"); err != nil {
		return err
	}
	return d.awaitSuccess(p.container, 2*time.Millisecond)
}

func (d *driver) addSidecar(p *pod) error {
	id, err := d.runContainer(p, fmt.Sprint("sidecar-", len(p.sidecars)), idle...)
	p.sidecars = append(p.sidecars, id)
	return err
}

func (d *driver) stopContainer(id string) error {
	_, err := d.Runtime.StopContainer(d.ctx, &runtimeapi.StopContainerRequest{ContainerId: id})
	return err
}

// removePod takes a pod down in the kubelet's order, with no grace period.
func (d *driver) removePod(p *pod) error {
	errKill := d.stopContainer(p.container)
	for _, id := range p.sidecars { // CRI-O would give each a grace period.
		errKill = cmp.Or(errKill, d.stopContainer(id))
	}
	_, errStop := d.Runtime.StopPodSandbox(d.ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: p.id})
	_, errContainer := d.Runtime.RemoveContainer(d.ctx, &runtimeapi.RemoveContainerRequest{ContainerId: p.container})
	_, errSandbox := d.Runtime.RemovePodSandbox(d.ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: p.id})
	return cmp.Or(errKill, errStop, errContainer, errSandbox)
}

// relist is what the kubelet does each second. It returns how many containers are running, and how many exited.
func (d *driver) relist() (running, exited int, err error) {
	if _, err := d.Runtime.ListPodSandbox(d.ctx, &runtimeapi.ListPodSandboxRequest{}); err != nil {
		return 0, 0, err
	}
	resp, err := d.Runtime.ListContainers(d.ctx, &runtimeapi.ListContainersRequest{})
	for _, c := range resp.GetContainers() {
		switch c.GetState() {
		case runtimeapi.ContainerState_CONTAINER_RUNNING:
			running++
		case runtimeapi.ContainerState_CONTAINER_EXITED:
			exited++
		}
	}
	return running, exited, err
}

// poll is second number n of a kubelet at rest: a relist each second, Status every five, and the eviction
// manager's summary every ten.
func (d *driver) poll(n int) error {
	var errStatus, errRelist, errStats, errDisk error
	_, _, err := d.relist()
	if n%5 == 0 {
		_, errStatus = d.Runtime.Status(d.ctx, &runtimeapi.StatusRequest{})
	}
	if n%10 == 0 {
		_, _, errRelist = d.relist()
		_, errStats = d.Runtime.ListContainerStats(d.ctx, &runtimeapi.ListContainerStatsRequest{})
		_, errDisk = d.Images.ImageFsInfo(d.ctx, &runtimeapi.ImageFsInfoRequest{})
	}
	return cmp.Or(err, errStatus, errRelist, errStats, errDisk)
}

func (d *driver) newPods(n int) []*pod {
	pods := make([]*pod, n)
	for i := range pods {
		pods[i] = d.newPod()
	}
	return pods
}

// forAll works on pods, some at a time.
func forAll(pods []*pod, atOnce int, work func(*pod) error) error {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, p := range pods {
		group.Go(func() error { return work(p) })
	}
	return group.Wait()
}
