//go:build integration

package integration

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestContainerLifecycle(t *testing.T) {
	t.Parallel()
	pod := node.NewPod(t)
	id := node.Pull(t, testnode.Busybox)
	config := testnode.ContainerConfig("app", "trap 'exit 7' TERM; touch /ready; sleep 86400 & wait")
	config.Metadata.Attempt = 2
	config.Image = &runtimeapi.ImageSpec{Image: id, UserSpecifiedImage: testnode.Busybox}
	config.Labels = map[string]string{"io.kubernetes.container.name": "app", "tier": ""}
	config.Annotations = map[string]string{"io.kubernetes.container.hash": "1a2b"}
	container := pod.Create(t, config)

	status := container.Status(t)
	testnode.Equal(t, "state", status.GetState(), runtimeapi.ContainerState_CONTAINER_CREATED)
	testnode.Equal(t, "start time", status.GetStartedAt(), 0)
	testnode.Equal(t, "log path", status.GetLogPath(), container.LogPath)
	testnode.Equal(t, "image", status.GetImage().GetImage(), testnode.Busybox)
	testnode.Equal(t, "image id", status.GetImageId(), id)
	testnode.Contains(t, "image ref", status.GetImageRef(), "busybox@sha256:")
	if !proto.Equal(status.GetMetadata(), config.GetMetadata()) || !maps.Equal(status.GetLabels(), config.GetLabels()) ||
		!maps.Equal(status.GetAnnotations(), config.GetAnnotations()) {
		t.Errorf("the status doesn't repeat the config:\n%v\n%v", status, config)
	}
	meta := pod.Config.GetMetadata()
	testnode.Equal(t, "name in Docker", testnode.Docker(t, "inspect", "--format", "{{.Name}}", container.ID),
		"/k8s_app_"+meta.GetName()+"_default_"+meta.GetUid()+"_2")

	testnode.Crictl(t, "start", container.ID[:13])
	testnode.Equal(t, "state after the start", container.Status(t).GetState(), runtimeapi.ContainerState_CONTAINER_RUNNING)
	_, err := pod.TryCreate(t, config)
	testnode.WantCode(t, err, codes.AlreadyExists)
	container.Exec(t, "until [ -e /ready ]; do sleep 0.1; done")

	for range 2 {
		container.Stop(t, 60)
		status = container.Status(t)
		testnode.Equal(t, "state after the stop", status.GetState(), runtimeapi.ContainerState_CONTAINER_EXITED)
		testnode.Equal(t, "exit code", status.GetExitCode(), 7)
		testnode.Equal(t, "reason", status.GetReason(), "Error")
	}
	if times := []int64{1, status.GetCreatedAt(), status.GetStartedAt(), status.GetFinishedAt()}; !slices.IsSorted(times) {
		t.Errorf("times out of order: %v", times)
	}
	// Docker would run it again.
	testnode.WantCode(t, container.TryStart(t), codes.FailedPrecondition)

	for range 2 {
		container.Remove(t)
	}
	_, err = node.Runtime.ContainerStatus(t.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: container.ID})
	testnode.WantCode(t, err, codes.NotFound)
	testnode.WantCode(t, container.TryStart(t), codes.NotFound)
}

func TestContainerEndings(t *testing.T) {
	t.Parallel()
	pod := node.NewPod(t)
	testnode.Equal(t, "reason after success", pod.Run(t, "success", "true").Wait(t).GetReason(), "Completed")

	stubborn := pod.Run(t, "stubborn", "trap '' TERM; sleep 86400")
	stubborn.Stop(t, 1)
	testnode.Equal(t, "exit code after the grace period", stubborn.Status(t).GetExitCode(), 137)

	config := testnode.ContainerConfig("missing", "")
	config.Command = []string{"/no/such/program"}
	missing := pod.Create(t, config)
	if err := missing.TryStart(t); err == nil {
		t.Error("started a program that doesn't exist")
	}
	status := missing.Status(t)
	testnode.Equal(t, "state after a failed start", status.GetState(), runtimeapi.ContainerState_CONTAINER_EXITED)
	testnode.Equal(t, "its exit code is zero", status.GetExitCode() == 0, false)
	testnode.Contains(t, "its message", status.GetMessage(), "/no/such/program")

	config = testnode.ContainerConfig("signalled", "trap 'exit 42' USR1; touch /ready; sleep 86400 & wait")
	config.StopSignal = runtimeapi.Signal_SIGNAL_SIGUSR1
	signalled := pod.Start(t, config)
	signalled.Exec(t, "until [ -e /ready ]; do sleep 0.1; done")
	signalled.Stop(t, 60)
	testnode.Equal(t, "exit code after the stop signal", signalled.Status(t).GetExitCode(), 42)
	testnode.Equal(t, "stop signal in the status", signalled.Status(t).GetStopSignal(), config.GetStopSignal())
}

func TestCommandEnvAndFolder(t *testing.T) {
	t.Parallel()
	const image = "example.test/entrypoint:1"
	testnode.BuildImage(t, image, `ENTRYPOINT ["echo", "entrypoint"]`, `CMD ["cmd"]`, "ENV KEPT=image REPLACED=image", "WORKDIR /home")
	pod := node.NewPod(t)
	for name, test := range map[string]struct {
		command, args []string
		want          string
	}{
		"neither": {nil, nil, "entrypoint cmd"},
		"args":    {nil, []string{"args"}, "entrypoint args"},
		"command": {[]string{"echo", "command"}, nil, "command"},
		"both":    {[]string{"echo", "command"}, []string{"args"}, "command args"},
	} {
		got := outputOf(t, pod, name, "", func(c *runtimeapi.ContainerConfig) {
			c.Image.Image, c.Command, c.Args = image, test.command, test.args
		})
		testnode.Equal(t, name, got, test.want)
	}
	got := outputOf(t, pod, "env", `pwd; echo "$KEPT|$REPLACED|${EMPTY-unset}|$ODD"`, func(c *runtimeapi.ContainerConfig) {
		c.Image.Image, c.WorkingDir = image, "/made/on/demand"
		c.Envs = []*runtimeapi.KeyValue{{Key: "REPLACED", Value: []byte("pod")}, {Key: "EMPTY"}, {Key: "ODD", Value: []byte("a=b\nü")}}
	})
	testnode.Equal(t, "folder and environment", got, "/made/on/demand\nimage|pod||a=b\nü")
}

// Docker acts on parts of an image's config that mean nothing to Kubernetes.
func TestImageConfigLeaksNothing(t *testing.T) {
	t.Parallel()
	const image = "example.test/leaky:1"
	testnode.BuildImage(t, image, "VOLUME /data", "HEALTHCHECK --interval=1s CMD touch /checked", "LABEL from=image io.kubernetes.docker.type=podsandbox")
	pod := node.NewPod(t)
	config := testnode.ContainerConfig("app", testnode.Idle)
	config.Image.Image = image
	container := pod.Start(t, config)

	testnode.Equal(t, "labels", len(container.Status(t).GetLabels()), 0)
	testnode.Equal(t, "health checks", testnode.Docker(t, "inspect", "--format", "{{json .State.Health}}", container.ID), "null")
	container.Exec(t, "echo written >/data/file")
	volume := testnode.Docker(t, "inspect", "--format", "{{range .Mounts}}{{.Name}}{{end}}", container.ID)
	testnode.Equal(t, "the length of the volume's name", len(volume), 64)
	pod.Remove(t)
	testnode.Equal(t, "volume left", testnode.Docker(t, "volume", "ls", "--quiet", "--filter", "name="+volume), "")
}

func TestRefusedContainersLeaveNothing(t *testing.T) {
	t.Parallel()
	type config = runtimeapi.ContainerConfig
	pod := node.NewPod(t)
	env := func(value string) func(*config) {
		return func(c *config) { c.Envs = []*runtimeapi.KeyValue{{Key: "BINARY", Value: []byte(value)}} }
	}
	mount := func(m *runtimeapi.Mount) func(*config) { return func(c *config) { c.Mounts = []*runtimeapi.Mount{m} } }
	for _, test := range []struct {
		field string
		edit  func(*config)
	}{
		{"metadata", func(c *config) { c.Metadata = nil }},
		{"log_path", func(c *config) { c.LogPath = "../../escape.log" }},
		{"binary", env("a\x00b")},
		{"container_path", mount(&runtimeapi.Mount{HostPath: "/run"})},
		{"mappings", mount(&runtimeapi.Mount{HostPath: "/run", ContainerPath: "/m", UidMappings: []*runtimeapi.IDMapping{{HostId: 1000, Length: 1}}})},
		{"mount_options", mount(&runtimeapi.Mount{HostPath: "/run", ContainerPath: "/m", MountOptions: []string{"suid"}})},
		{"privileged", func(c *config) { c.Linux.SecurityContext.Privileged = true }}, // the pod is not
		{"seccomp", func(c *config) {
			c.Linux.SecurityContext.Seccomp = &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_Localhost, LocalhostRef: "/no/such.json"}
		}},
		{"apparmor", func(c *config) {
			c.Linux.SecurityContext.Apparmor = &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_Localhost, LocalhostRef: "absent"}
		}},
	} {
		c := testnode.ContainerConfig("refused", "true")
		test.edit(c)
		_, err := pod.TryCreate(t, c)
		wantRefusal(t, err, test.field)
	}
	testnode.Equal(t, "containers in Docker", len(inDocker(t, pod.Config)), pausesPerPod())
}

func TestUsersAndGroups(t *testing.T) {
	t.Parallel()
	const image = "gcr.io/k8s-staging-cri-tools/test-image-predefined-group:latest" // its user, 1000, is in group 50000
	type security = runtimeapi.LinuxContainerSecurityContext
	number := func(n int64) *runtimeapi.Int64Value { return &runtimeapi.Int64Value{Value: n} }
	const strict = runtimeapi.SupplementalGroupsPolicy_Strict
	pod := node.NewPod(t)
	for name, test := range map[string]struct {
		security *security
		want     []int64 // the user, the group, then all groups
	}{
		"image":        {&security{}, []int64{1000, 1000, 1000, 50000}},
		"name":         {&security{RunAsUsername: "www-data"}, []int64{33, 33, 33}},
		"unknown":      {&security{RunAsUser: number(4321)}, []int64{4321, 0, 0}},
		"merge":        {&security{RunAsUser: number(1000), RunAsGroup: number(7), SupplementalGroups: []int64{8}}, []int64{1000, 7, 7, 8, 50000}},
		"strict":       {&security{RunAsUser: number(1000), SupplementalGroups: []int64{8}, SupplementalGroupsPolicy: strict}, []int64{1000, 1000, 8, 1000}},
		"strict-image": {&security{SupplementalGroupsPolicy: strict}, []int64{1000, 1000, 1000}},
	} {
		config := testnode.ContainerConfig(name, "id -u; id -g; id -G | tr ' ' '\\n' | sort -nu")
		config.Image.Image, config.Linux.SecurityContext = image, test.security
		container := pod.Start(t, config)
		want := strings.Trim(fmt.Sprint(test.want), "[]")
		testnode.Equal(t, name+", in the container", strings.Join(strings.Fields(container.Output(t)), " "), want)
		user := container.Status(t).GetUser().GetLinux()
		reported := append([]int64{user.GetUid(), user.GetGid()}, slices.Sorted(slices.Values(user.GetSupplementalGroups()))...)
		testnode.Equal(t, name+", in the status", strings.Trim(fmt.Sprint(reported), "[]"), want)
	}
}

func TestRootIsTheSameWhetherOrNotItIsNamed(t *testing.T) {
	t.Parallel()
	const image, script = "example.test/odd-root:1", "echo $(id -u; id -g; id -G | tr ' ' '\\n' | sort -nu) $HOME"
	testnode.BuildImage(t, image, "RUN echo root:x:0:5::/odd:/bin/sh >/etc/passwd; echo wheel:x:10:root >/etc/group")
	type security = runtimeapi.LinuxContainerSecurityContext
	pod := node.NewPod(t)
	for name, test := range map[string]struct {
		security *security
		groups   string
	}{
		"unnamed": {&security{}, "5 8 10"},
		"named":   {&security{RunAsUser: &runtimeapi.Int64Value{}}, "5 8 10"},
		"strict":  {&security{SupplementalGroupsPolicy: runtimeapi.SupplementalGroupsPolicy_Strict}, "5 8"},
	} {
		config := testnode.ContainerConfig(name, script+"; "+testnode.Idle)
		test.security.SupplementalGroups = []int64{8}
		config.Image.Image, config.Linux.SecurityContext = image, test.security
		container, want := pod.Start(t, config), "0 5 "+test.groups+" /odd"
		awaitLogged(t, container, " F "+want+"\n")
		testnode.Equal(t, name+", in an exec", container.Exec(t, script), want)
		testnode.Equal(t, name+", in the status", fmt.Sprint(container.Status(t).GetUser().GetLinux().GetSupplementalGroups()), "["+test.groups+"]")
	}
}

func TestSeccompModes(t *testing.T) {
	t.Parallel()
	pod := node.NewPod(t)
	for name, test := range map[string]struct {
		profile *runtimeapi.SecurityProfile
		mode    string
	}{
		"unset":   {nil, "0"},
		"default": {&runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_RuntimeDefault}, "2"},
	} {
		got := outputOf(t, pod, name, "grep Seccomp: /proc/1/status", func(c *runtimeapi.ContainerConfig) { c.Linux.SecurityContext.Seccomp = test.profile })
		testnode.Equal(t, name, got, "Seccomp:\t"+test.mode)
	}
}
