//go:build integration

// Package integration tests the built dockshim against real Docker, CNI plugins and crictl.
package integration

import (
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const (
	// tracedRuntime is a second Docker runtime: runc, behind a script that appends its arguments to runtimeTrace.
	tracedRuntime = "traced"
	runtimeTrace  = "/run/traced-runtime.log"
	cdiDevice     = "example.com/gadget=first"
)

var node = testnode.New(testnode.Config{
	Tools: []string{"prometheus"},
	Bare:  true,
	Dockerd: testnode.DockerdOptions{Config: map[string]any{
		"runtimes": map[string]any{tracedRuntime: map[string]string{"path": "/opt/traced-runtime"}},
	}},
	Prepare: func(t testnode.T) {
		script := "#!/bin/sh\necho \"$@\" >>" + runtimeTrace + "\nexec runc \"$@\"\n"
		testnode.Must(t, os.WriteFile("/opt/traced-runtime", []byte(script), 0o755))
		testnode.WriteFile(t, "/etc/cdi/gadget.json", `{"cdiVersion": "0.6.0", "kind": "example.com/gadget", "devices": [{"name": "first",
			"containerEdits": {"env": ["GADGET=first"], "deviceNodes": [{"path": "/dev/gadget", "hostPath": "/dev/zero"}]}}]}`)
	},
})

func TestMain(m *testing.M) { node.Main(m) }

// outputOf runs a script to its end in a new container of the pod, whose config edit may change first.
func outputOf(t *testing.T, pod *testnode.Pod, name, script string, edit func(*runtimeapi.ContainerConfig)) string {
	t.Helper()
	config := testnode.ContainerConfig(name, script)
	if edit != nil {
		edit(config)
	}
	return pod.Start(t, config).Output(t)
}

// wantRefusal wants an error that blames the request, not the runtime, and holds each of the words.
func wantRefusal(t *testing.T, err error, words ...string) {
	t.Helper()
	switch status.Code(err) {
	case codes.InvalidArgument, codes.FailedPrecondition, codes.NotFound, codes.Unimplemented:
		testnode.Contains(t, "the refusal", strings.ToLower(err.Error()), words...)
	default:
		t.Errorf("got %v, want a refusal that mentions %q", err, words)
	}
}

// inDocker returns the ids of Docker's containers that carry the pod's uid in their name.
func inDocker(t *testing.T, pod *runtimeapi.PodSandboxConfig) []string {
	t.Helper()
	return strings.Fields(testnode.Docker(t, "ps", "--all", "--quiet", "--no-trunc", "--filter", "name=_"+pod.GetMetadata().GetUid()+"_"))
}

// onCgroupV2 picks between what a cgroup v2 host has and what a v1 host has.
func onCgroupV2(v2, v1 string) string {
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil {
		return v2
	}
	return v1
}

// cgroupValue reads a file of the cgroup that a process is in. The file's name begins with its controller.
func cgroupValue(t *testing.T, pid, file string) string {
	t.Helper()
	controller, _, _ := strings.Cut(file, ".")
	dir := "/sys/fs/cgroup/" + onCgroupV2("", controller) + cgroupOfProcess(t, pid, controller)
	return strings.TrimSpace(testnode.ReadFile(t, dir+"/"+file))
}

func cgroupOfProcess(t *testing.T, pid, controller string) string {
	t.Helper()
	for line := range strings.Lines(testnode.ReadFile(t, "/proc/"+pid+"/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if strings.Contains(","+fields[1]+",", ","+onCgroupV2("", controller)+",") {
			return fields[2]
		}
	}
	t.Fatalf("process %s has no %s cgroup", pid, controller)
	return ""
}
