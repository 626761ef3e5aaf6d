//go:build integration

package integration

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestPodLifecycle(t *testing.T) {
	t.Parallel()
	config := testnode.PodConfig(t)
	config.Metadata.Name, config.Metadata.Attempt = "under_scored.name", 3
	config.Labels = map[string]string{"app": "shop", "empty": "", "annotation.looks-like-one": "label"}
	config.Annotations = map[string]string{"note": "two\nlines, ü", "app": "not the label"}
	pod := node.RunPod(t, config)
	running := pod.Run(t, "running", testnode.Idle)
	created := pod.Create(t, testnode.ContainerConfig("created", "true"))

	status := pod.Status(t)
	testnode.Equal(t, "state", status.GetState(), runtimeapi.PodSandboxState_SANDBOX_READY)
	if !proto.Equal(status.GetMetadata(), config.GetMetadata()) || !maps.Equal(status.GetLabels(), config.GetLabels()) ||
		!maps.Equal(status.GetAnnotations(), config.GetAnnotations()) {
		t.Errorf("the status doesn't repeat the config:\n%v\n%v", status, config)
	}
	testnode.Equal(t, "host name", running.Exec(t, "hostname; cat /etc/hostname"), config.GetHostname()+"\n"+config.GetHostname())
	_, err := node.TryRunPod(t, config, "")
	testnode.WantCode(t, err, codes.AlreadyExists)

	for range 2 {
		pod.Stop(t)
		testnode.Equal(t, "state after the stop", pod.Status(t).GetState(), runtimeapi.PodSandboxState_SANDBOX_NOTREADY)
		testnode.Equal(t, "its container", running.Status(t).GetState(), runtimeapi.ContainerState_CONTAINER_EXITED)
	}
	testnode.WantCode(t, created.TryStart(t), codes.FailedPrecondition)
	_, err = pod.TryCreate(t, testnode.ContainerConfig("late", "true"))
	testnode.WantCode(t, err, codes.FailedPrecondition)

	for range 2 {
		pod.Remove(t)
	}
	_, err = node.Runtime.PodSandboxStatus(t.Context(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: pod.ID})
	testnode.WantCode(t, err, codes.NotFound)
	_, err = node.Runtime.ContainerStatus(t.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: running.ID})
	testnode.WantCode(t, err, codes.NotFound)
	testnode.Equal(t, "containers left in Docker", len(inDocker(t, config)), 0)
}

func TestContainersShareTheirPodsShim(t *testing.T) {
	t.Parallel()
	pod, other := node.NewPod(t), node.NewPod(t)
	first := pod.Run(t, "first", testnode.Idle)
	second := pod.Run(t, "second", "until [ -e /done ]; do sleep 0.1; done; echo last; exit 7")
	shim := testnode.ShimOf(t, first.ID)
	testnode.Equal(t, "they are under one shim", testnode.ShimOf(t, second.ID) == shim, node.Dockerd.HasAPI(t, "1.43"))
	testnode.Equal(t, "another pod's is too", testnode.ShimOf(t, other.Run(t, "app", testnode.Idle).ID) == shim, false)

	// The shim serves its last container, whatever becomes of the others, and ends with it.
	first.Remove(t)
	third := pod.Run(t, "third", testnode.Idle)
	testnode.Equal(t, "a later one is too", testnode.ShimOf(t, third.ID) == shim, node.Dockerd.HasAPI(t, "1.43"))
	third.Remove(t)
	testnode.Command(t, "kill", pod.PID(t))
	second.Exec(t, "(sleep 1; touch /done) >/dev/null 2>&1 &")
	testnode.Equal(t, "the exit code", second.Wait(t).GetExitCode(), 7)
	testnode.Equal(t, "the output", second.Output(t), "last")
	testnode.Eventually(t, func() error { return testnode.Is("a signal to the shim", syscall.Kill(shim, 0), error(syscall.ESRCH)) })
}

// Each list is asked for in both its forms, which must agree.
func TestListFilters(t *testing.T) {
	t.Parallel()
	mine := map[string]string{"test": t.Name()}
	labels := func(role string) map[string]string { return map[string]string{"test": t.Name(), "role": role} }
	runPod := func(role string) *testnode.Pod {
		config := testnode.PodConfig(t)
		config.Labels = labels(role)
		return node.RunPod(t, config)
	}
	create := func(pod *testnode.Pod, role string) *testnode.Container {
		config := testnode.ContainerConfig(role, testnode.Idle)
		config.Labels = labels(role)
		return pod.Create(t, config)
	}
	ready, stopped := runPod("ready"), runPod("stopped")
	running, created, exited := create(ready, "running"), create(ready, "created"), create(stopped, "exited")
	testnode.Must(t, errors.Join(running.TryStart(t), exited.TryStart(t)))
	stopped.Stop(t)
	// Not ours, so it must show in no list.
	foreign := testnode.Docker(t, "create", "--label", "test="+t.Name(), testnode.Busybox)
	defer testnode.Docker(t, "rm", foreign)

	type podFilter = runtimeapi.PodSandboxFilter
	for filter, want := range map[*podFilter][]string{
		{LabelSelector: mine}:                                              {ready.ID, stopped.ID},
		{LabelSelector: labels("stopped")}:                                 {stopped.ID},
		{LabelSelector: map[string]string{"test": t.Name(), "absent": ""}}: nil,
		{Id: ready.ID[:13]}:                                                {ready.ID},
		{Id: running.ID}:                                                   nil,
		{LabelSelector: mine, State: &runtimeapi.PodSandboxStateValue{State: runtimeapi.PodSandboxState_SANDBOX_READY}}: {ready.ID},
		{Id: ready.ID, State: &runtimeapi.PodSandboxStateValue{State: runtimeapi.PodSandboxState_SANDBOX_NOTREADY}}:     nil,
	} {
		list, err := node.Runtime.ListPodSandbox(t.Context(), &runtimeapi.ListPodSandboxRequest{Filter: filter})
		testnode.Must(t, err)
		wantIDs(t, filter, list.GetItems(), want)
		stream, err := node.Runtime.StreamPodSandboxes(t.Context(), &runtimeapi.StreamPodSandboxesRequest{Filter: filter})
		testnode.Must(t, err)
		wantIDs(t, filter, drainList(t, stream, (*runtimeapi.StreamPodSandboxesResponse).GetPodSandboxes), want)
	}

	state := func(s runtimeapi.ContainerState) *runtimeapi.ContainerStateValue {
		return &runtimeapi.ContainerStateValue{State: s}
	}
	for filter, want := range map[*runtimeapi.ContainerFilter][]string{
		{LabelSelector: mine}:                   {running.ID, created.ID, exited.ID},
		{LabelSelector: labels("created")}:      {created.ID},
		{Id: exited.ID[:13]}:                    {exited.ID},
		{Id: ready.ID}:                          nil,
		{PodSandboxId: ready.ID[:13]}:           {running.ID, created.ID},
		{PodSandboxId: ready.ID, Id: exited.ID}: nil,
		{LabelSelector: mine, State: state(runtimeapi.ContainerState_CONTAINER_CREATED)}: {created.ID},
		{LabelSelector: mine, State: state(runtimeapi.ContainerState_CONTAINER_RUNNING)}: {running.ID},
		{LabelSelector: mine, State: state(runtimeapi.ContainerState_CONTAINER_EXITED)}:  {exited.ID},
	} {
		list, err := node.Runtime.ListContainers(t.Context(), &runtimeapi.ListContainersRequest{Filter: filter})
		testnode.Must(t, err)
		wantIDs(t, filter, list.GetContainers(), want)
		stream, err := node.Runtime.StreamContainers(t.Context(), &runtimeapi.StreamContainersRequest{Filter: filter})
		testnode.Must(t, err)
		wantIDs(t, filter, drainList(t, stream, (*runtimeapi.StreamContainersResponse).GetContainers), want)
	}
}

func TestStreamedStatsMetricsAndImages(t *testing.T) {
	t.Parallel()
	pod := node.NewPod(t)
	container := pod.Run(t, "app", testnode.Idle)

	containers, err := node.Runtime.StreamContainerStats(t.Context(),
		&runtimeapi.StreamContainerStatsRequest{Filter: &runtimeapi.ContainerStatsFilter{PodSandboxId: pod.ID}})
	testnode.Must(t, err)
	if got := drainList(t, containers, (*runtimeapi.StreamContainerStatsResponse).GetContainerStats); len(got) != 1 || got[0].GetAttributes().GetId() != container.ID {
		t.Errorf("container stats: %v", got)
	}
	pods, err := node.Runtime.StreamPodSandboxStats(t.Context(),
		&runtimeapi.StreamPodSandboxStatsRequest{Filter: &runtimeapi.PodSandboxStatsFilter{Id: pod.ID}})
	testnode.Must(t, err)
	if got := drainList(t, pods, (*runtimeapi.StreamPodSandboxStatsResponse).GetPodSandboxStats); len(got) != 1 || got[0].GetAttributes().GetId() != pod.ID {
		t.Errorf("pod stats: %v", got)
	}
	metrics, err := node.Runtime.StreamPodSandboxMetrics(t.Context(), &runtimeapi.StreamPodSandboxMetricsRequest{})
	testnode.Must(t, err)
	if !slices.ContainsFunc(drainList(t, metrics, (*runtimeapi.StreamPodSandboxMetricsResponse).GetPodSandboxMetrics),
		func(m *runtimeapi.PodSandboxMetrics) bool { return m.GetPodSandboxId() == pod.ID }) {
		t.Error("the pod has no metrics")
	}
	filter := &runtimeapi.ImageFilter{Image: &runtimeapi.ImageSpec{Image: testnode.Busybox}}
	images, err := node.Images.StreamImages(t.Context(), &runtimeapi.StreamImagesRequest{Filter: filter})
	testnode.Must(t, err)
	wantIDs(t, filter, drainList(t, images, (*runtimeapi.StreamImagesResponse).GetImages), []string{container.Status(t).GetImageId()})
}

func wantIDs[Item interface{ GetId() string }](t *testing.T, filter fmt.Stringer, items []Item, want []string) {
	t.Helper()
	var got []string
	for _, item := range items {
		got = append(got, item.GetId())
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("filter {%v}: got %v, want %v", filter, got, want)
	}
}

func drainList[Batch, Item any](t *testing.T, stream grpc.ServerStreamingClient[Batch], items func(*Batch) []Item) []Item {
	t.Helper()
	var all []Item
	for {
		batch, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return all
		}
		testnode.Must(t, err)
		if len(items(batch)) == 0 {
			t.Error("an empty batch")
		}
		all = append(all, items(batch)...)
	}
}

func TestRuntimeHandlers(t *testing.T) {
	t.Parallel()
	status, err := node.Runtime.Status(t.Context(), &runtimeapi.StatusRequest{})
	testnode.Must(t, err)
	handlers := map[string]*runtimeapi.RuntimeHandlerFeatures{}
	for _, handler := range status.GetRuntimeHandlers() {
		handlers[handler.GetName()] = handler.GetFeatures()
		testnode.Equal(t, "user namespaces of handler "+handler.GetName(), handler.GetFeatures().GetUserNamespaces(), !testnode.UsesPause())
	}
	for _, name := range []string{"", "runc", tracedRuntime} {
		if _, ok := handlers[name]; !ok {
			t.Errorf("handler %q is not among %v", name, handlers)
		}
	}
	testnode.Equal(t, "recursive read-only mounts", handlers[""].GetRecursiveReadOnlyMounts(), node.Dockerd.HasAPI(t, "1.44") || !testnode.UsesPlain())
	testnode.Equal(t, "supplemental groups policy", status.GetFeatures().GetSupplementalGroupsPolicy(), true)

	pod, err := node.TryRunPod(t, testnode.PodConfig(t), tracedRuntime)
	testnode.Must(t, err)
	container := pod.Run(t, "app", "true")
	testnode.Equal(t, "handler in the status", pod.Status(t).GetRuntimeHandler(), tracedRuntime)
	testnode.Contains(t, "what the handler's runtime ran", testnode.ReadFile(t, runtimeTrace), "start "+container.ID)

	_, err = node.TryRunPod(t, testnode.PodConfig(t), "absent")
	wantRefusal(t, err, "absent")
}

func TestRefusedPodsLeaveNothing(t *testing.T) {
	t.Parallel()
	type config = runtimeapi.PodSandboxConfig
	ids := []*runtimeapi.IDMapping{{HostId: 100000, ContainerId: 1, Length: 65536}}
	for field, edit := range map[string]func(*config){
		"metadata.name": func(c *config) { c.Metadata.Name = "" },
		"userns_options": func(c *config) {
			c.Linux.SecurityContext.NamespaceOptions.UsernsOptions = &runtimeapi.UserNamespace{Mode: runtimeapi.NamespaceMode_POD, Uids: ids, Gids: ids}
		},
		"port_mappings":     func(c *config) { c.PortMappings = []*runtimeapi.PortMapping{{ContainerPort: 80, HostPort: 70000}} },
		"ingress-bandwidth": func(c *config) { c.Annotations = map[string]string{"kubernetes.io/ingress-bandwidth": "plenty"} },
	} {
		c := testnode.PodConfig(t)
		edit(c)
		_, err := node.TryRunPod(t, c, "")
		wantRefusal(t, err, field)
		testnode.Equal(t, field+": containers left in Docker", len(inDocker(t, c)), 0)
	}
}

func TestPodSysctlsAndSharedNamespaces(t *testing.T) {
	t.Parallel()
	config := testnode.PodConfig(t)
	config.Linux.Sysctls = map[string]string{"net.ipv4.ip_local_port_range": "2000 3000", "kernel.shm_rmid_forced": "1"}
	pod := node.RunPod(t, config)
	target := pod.Run(t, "target", testnode.Idle)
	testnode.Equal(t, "sysctls", target.Exec(t, "cat /proc/sys/net/ipv4/ip_local_port_range /proc/sys/kernel/shm_rmid_forced"), "2000\t3000\n1")

	const script = "for ns in net ipc pid; do readlink /proc/self/ns/$ns; done; ls /dev/shm"
	target.Exec(t, "touch /dev/shm/shared")
	want := target.Exec(t, script)
	debugger := outputOf(t, pod, "debugger", script, func(c *runtimeapi.ContainerConfig) {
		c.Linux.SecurityContext.NamespaceOptions = &runtimeapi.NamespaceOption{Pid: runtimeapi.NamespaceMode_TARGET, TargetId: target.ID}
	})
	testnode.Equal(t, "a debugger's namespaces", debugger, want)
	sibling := strings.Fields(outputOf(t, pod, "sibling", script, nil))
	for i, ns := range strings.Fields(want) {
		testnode.Equal(t, "a sibling shares "+ns, sibling[i] == ns, !strings.HasPrefix(ns, "pid"))
	}

	stranger := testnode.ContainerConfig("stranger", "true")
	stranger.Linux.SecurityContext.NamespaceOptions = &runtimeapi.NamespaceOption{Pid: runtimeapi.NamespaceMode_TARGET, TargetId: target.ID}
	_, err := node.NewPod(t).TryCreate(t, stranger)
	wantRefusal(t, err, "target_id")
}
