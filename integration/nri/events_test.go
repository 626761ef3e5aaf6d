//go:build integration

package nri

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/nri/pkg/api"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/nriplugin"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func namesOf(events []nriplugin.Event) string {
	var names []string
	for _, e := range events {
		names = append(names, strings.TrimSpace(e.Name+" "+e.Container.GetName()))
	}
	return strings.Join(names, ", ")
}

func TestEveryEventComesOnceAndInOrder(t *testing.T) {
	onBoth(t, func(t *testing.T, r runtime) {
		plugin := r.connect(t, nriplugin.Answers{})
		pod := r.NewPod(t)
		app := pod.Run(t, "app", testnode.Idle)
		limits := &runtimeapi.LinuxContainerResources{CpuShares: 512}
		testnode.Must(t, r.resources(t, app, limits))
		_, err := r.Runtime.UpdatePodSandboxResources(t.Context(), &runtimeapi.UpdatePodSandboxResourcesRequest{PodSandboxId: pod.ID, Resources: limits})
		testnode.Must(t, err)
		app.Stop(t, 10)
		app.Stop(t, 10)
		app.Remove(t)
		pod.Stop(t)
		pod.Remove(t)
		testnode.Equal(t, "the events", namesOf(plugin.Heard(uidOf(pod))), "RunPodSandbox, CreateContainer app, PostCreateContainer app, "+
			"StartContainer app, PostStartContainer app, UpdateContainer app, PostUpdateContainer app, UpdatePodSandbox, PostUpdatePodSandbox, "+
			"StopContainer app, RemoveContainer app, StopPodSandbox, RemovePodSandbox")
	})
}

func TestAnExitIsAnEvent(t *testing.T) {
	onBoth(t, func(t *testing.T, r runtime) {
		plugin := r.connect(t, nriplugin.Answers{})
		pod := r.NewPod(t)
		job := pod.Run(t, "job", "exit 3")
		testnode.Equal(t, "the container that stopped", plugin.Await(t, uidOf(pod), "StopContainer").Container.GetId(), job.ID)
	})
}

func TestWhatAPluginIsShown(t *testing.T) {
	onBoth(t, func(t *testing.T, r runtime) {
		cgroupsAtStart := ""
		plugin := r.connect(t, nriplugin.Answers{Hear: func(e nriplugin.Event) error {
			if e.Name == "StartContainer" && !r.withoutHook() {
				cgroupsAtStart = testnode.ReadFile(t, fmt.Sprintf("/proc/%d/cgroup", e.Container.GetPid()))
			}
			return nil
		}})
		config := testnode.PodConfig(t)
		config.Labels, config.Annotations = map[string]string{"tier": "web"}, map[string]string{"example.com/pod": "noted"}
		config.Linux.CgroupParent = "/shown"
		config.Linux.Resources = &runtimeapi.LinuxContainerResources{CpuShares: 300}
		pod := r.RunPod(t, config)
		asked := testnode.ContainerConfig("app", testnode.Idle)
		asked.Labels, asked.Annotations = map[string]string{"role": "main"}, map[string]string{"example.com/container": "noted"}
		asked.Envs = []*runtimeapi.KeyValue{{Key: "ASKED", Value: []byte("yes")}}
		asked.Mounts = []*runtimeapi.Mount{{HostPath: fixtures + "/asked", ContainerPath: "/data", Readonly: true}}
		asked.Linux.Resources = &runtimeapi.LinuxContainerResources{CpuShares: 300, CpuQuota: 50000, CpuPeriod: 100000, MemoryLimitInBytes: 64 << 20}
		asked.Linux.SecurityContext.RunAsUser = &runtimeapi.Int64Value{Value: 33}
		app := pod.Start(t, asked)

		p := plugin.Await(t, uidOf(pod), "RunPodSandbox").Pod
		testnode.Equal(t, "the pod", fmt.Sprintln(p.GetId(), p.GetName(), p.GetNamespace(), p.GetLabels()["tier"], p.GetAnnotations()["example.com/pod"],
			p.GetIps(), p.GetLinux().GetCgroupParent(), p.GetLinux().GetCgroupsPath(), p.GetLinux().GetPodResources().GetCpu().GetShares().GetValue()),
			fmt.Sprintln(pod.ID, config.GetMetadata().GetName(), "default web noted", []string{pod.IP(t)}, "/shown /shown/"+pod.ID, 300))
		// A driver for DRA networks enters the pod by this path.
		at := slices.IndexFunc(p.GetLinux().GetNamespaces(), func(n *api.LinuxNamespace) bool { return n.GetType() == "network" })
		if at < 0 {
			t.Fatalf("the pod has no network namespace: %v", p.GetLinux().GetNamespaces())
		}
		testnode.Contains(t, "the pod's addresses", testnode.Command(t, "nsenter", "--net="+p.GetLinux().GetNamespaces()[at].GetPath(), "ip", "addr"), pod.IP(t))

		c := plugin.Await(t, uidOf(pod), "CreateContainer").Container
		cpu, memory := c.GetLinux().GetResources().GetCpu(), c.GetLinux().GetResources().GetMemory()
		testnode.Equal(t, "the container", fmt.Sprintln(c.GetId(), c.GetPodSandboxId(), c.GetName(), c.GetLabels()["role"], c.GetAnnotations()["example.com/container"],
			c.GetArgs(), c.GetUser().GetUid(), c.GetLinux().GetCgroupsPath(), cpu.GetShares().GetValue(), cpu.GetQuota().GetValue(), memory.GetLimit().GetValue()),
			fmt.Sprintln(app.ID, pod.ID, "app main noted", asked.GetCommand(), 33, "/shown/"+app.ID, 300, 50000, 64<<20))
		testnode.Contains(t, "its variables", fmt.Sprint(c.GetEnv()), "ASKED=yes", "PATH=/usr/sbin", "HOSTNAME="+config.GetHostname())
		testnode.Equal(t, "it has its read-only volume", slices.ContainsFunc(c.GetMounts(), func(m *api.Mount) bool {
			return m.GetDestination() == "/data" && m.GetSource() == fixtures+"/asked" && slices.Contains(m.GetOptions(), "ro")
		}), true)
		if !r.withoutHook() {
			testnode.Contains(t, "the cgroups of its process, before its program ran", cgroupsAtStart, "/shown/"+app.ID)
		}
		started := plugin.Await(t, uidOf(pod), "PostStartContainer").Container
		testnode.Equal(t, "its state after the start", started.GetState(), api.ContainerState_CONTAINER_RUNNING)
		testnode.Contains(t, "the cgroups of its process", testnode.ReadFile(t, fmt.Sprintf("/proc/%d/cgroup", started.GetPid())), app.ID)
	})
}

func TestSyncShowsWhatRuns(t *testing.T) {
	onBoth(t, func(t *testing.T, r runtime) {
		first := r.connect(t, nriplugin.Answers{Adjust: func(_ *api.Container, a *api.ContainerAdjustment) { a.AddEnv("ADDED", "yes") }})
		pod := r.NewPod(t)
		app := pod.Run(t, "app", testnode.Idle)
		pod.Run(t, "job", "true").Wait(t)
		first.Await(t, uidOf(pod), "StopContainer")
		first.Stop()
		check := func(mebibytes int64) {
			plugin := r.connect(t, nriplugin.Answers{Update: func(e nriplugin.Event) []*api.ContainerUpdate {
				if e.Name != "Synchronize" {
					return nil
				}
				return limitMemory(e.Container.GetId(), mebibytes)
			}})
			defer plugin.Stop()
			heard := plugin.Heard(uidOf(pod))
			testnode.Must(t, testnode.Is("the sync", namesOf(heard), "Synchronize, Synchronize app"))
			testnode.Equal(t, "the pod's addresses", fmt.Sprint(heard[0].Pod.GetIps()), "["+pod.IP(t)+"]")
			testnode.Equal(t, "the container's state", heard[1].Container.GetState(), api.ContainerState_CONTAINER_RUNNING)
			testnode.Contains(t, "its variables", fmt.Sprint(heard[1].Container.GetEnv()), "ADDED=yes")
			awaitMemoryLimit(t, r, app, mebibytes)
		}
		check(80)
		if r.name == "dockshim" {
			node.Shim.Kill(t)
			node.Shim.Start(t)
		} else {
			peer.Restart(t)
		}
		check(60)
	})
}
