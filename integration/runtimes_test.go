//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"strings"
	"syscall"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/proto"
)

// runtimes are entries for daemon.json.
type runtimes map[string]struct {
	Path string `json:"path,omitempty"`
	Type string `json:"runtimeType,omitempty"`
}

// reloadRuntimes gives Docker these runtimes beside the node's usual ones, until the test ends. It returns once dockshim knows.
func reloadRuntimes(t *testing.T, defaultRuntime string, more runtimes) {
	t.Helper()
	const file = "/etc/docker/daemon.json"
	load := func(defaultRuntime string, more runtimes) {
		var config map[string]any
		testnode.Must(t, json.Unmarshal([]byte(testnode.ReadFile(t, file)), &config))
		entries, _ := config["runtimes"].(map[string]any)
		for name := range entries {
			if name != tracedRuntime && name != "dockshim" {
				delete(entries, name)
			}
		}
		for name, entry := range more {
			entries[name] = entry
		}
		// This name tells one reload from the next.
		mark := "mark-" + testnode.PodConfig(t).GetMetadata().GetUid()
		entries[mark], config["default-runtime"] = map[string]string{"path": "runc"}, defaultRuntime
		text, err := json.Marshal(config)
		testnode.Must(t, err)
		testnode.WriteFile(t, file, string(text))
		node.Dockerd.Signal(t, syscall.SIGHUP)
		testnode.Eventually(t, func() error {
			return testnode.Is("dockshim has seen the reload", strings.Contains(testnode.Crictl(t, "info"), mark), true)
		})
	}
	t.Cleanup(func() { load("runc", nil) })
	load(defaultRuntime, more)
}

// wrapperOfRunc writes a runtime that runs a script when it creates a container, whose config.json is $spec.
func wrapperOfRunc(t *testing.T, name, script string) string {
	path := t.TempDir() + "/" + name
	testnode.Must(t, os.WriteFile(path, []byte(`#!/bin/sh
for arg; do [ "$last" != --bundle ] || spec=$arg/config.json; last=$arg; done
[ -z "$spec" ] || `+script+`
exec runc "$@"
`), 0o755))
	return path
}

func markingRuntime(t *testing.T, mark string) string {
	return wrapperOfRunc(t, "runtime", `sed -i 's/"env":\[/&"RUNTIME=`+mark+`",/' "$spec"`)
}

func runOn(t *testing.T, handler string) *testnode.Pod {
	t.Helper()
	pod, err := node.TryRunPod(t, testnode.PodConfig(t), handler)
	testnode.Must(t, err)
	return pod
}

func createIn(t *testing.T, pod *testnode.Pod) error {
	return errorOf(pod.TryCreate(t, testnode.ContainerConfig("refused", "true")))
}

func TestPodsOutliveTheDefaultRuntime(t *testing.T) {
	for _, holder := range []string{"process", "pause"} {
		t.Run(holder, func(t *testing.T) {
			node.Shim.Use(t, "--pod-holder="+holder)
			gpu, other := markingRuntime(t, "gpu"), markingRuntime(t, "other")
			reloadRuntimes(t, "gpu", runtimes{"gpu": {Path: gpu}})
			unnamed, aliased, named := runOn(t, ""), runOn(t, "docker"), runOn(t, "gpu")

			reloadRuntimes(t, "other", runtimes{"gpu": {Path: gpu}, "other": {Path: other}})
			testnode.Equal(t, "the runtime while Docker has the pod's own", outputOf(t, unnamed, "first", "echo $RUNTIME", nil), "gpu")

			reloadRuntimes(t, "other", runtimes{"other": {Path: other}})
			for _, pod := range []*testnode.Pod{unnamed, aliased} {
				testnode.Contains(t, "a container's runtime and address", outputOf(t, pod, "second", "echo on $RUNTIME; ip addr", nil), "on other", pod.IP(t))
			}
			wantRefusal(t, createIn(t, named), `"gpu"`, "runtimeclass")

			reloadRuntimes(t, "runsc", runtimes{"runsc": {Path: other}})
			wantRefusal(t, createIn(t, unnamed), "gvisor")
		})
	}
}

func TestAPodNeverMovesToARuntimeThatIsolatesDifferently(t *testing.T) {
	node.Shim.Use(t, "--pod-holder=process")
	reloadRuntimes(t, "gpu", runtimes{"gpu": {Path: markingRuntime(t, "gpu")}})
	hooked := runOn(t, "")

	// Like gVisor's, its name and program may say nothing. It joins no namespace, and Docker's pid is not the pause program's.
	isolating := wrapperOfRunc(t, "runtime", `sed -i -E 's|,"path":"/proc/[0-9]+/ns/uts"||; s|"args":\["/pause"\]|"args":["/bin/sleep","1000"]|' "$spec"`)
	node.Shim.Use(t, "--pod-holder=process", "--pod-infra-container-image="+testnode.BuildImage(t, "roomy-pause", `ENTRYPOINT ["/pause"]`, "CMD []"))
	reloadRuntimes(t, "secure", runtimes{"secure": {Path: isolating}})
	wantRefusal(t, createIn(t, hooked), `"gpu"`, "cannot join the pod")
	sandboxed := runOn(t, "")

	reloadRuntimes(t, "runc", nil)
	wantRefusal(t, createIn(t, sandboxed), `"secure"`, "isolated")
	testnode.Equal(t, "the output of the pod that was not isolated", outputOf(t, hooked, "app", "echo hello", nil), "hello")
}

// Package features runs gVisor pods.
func TestSandboxesThatCannotRunPodsAreRefused(t *testing.T) {
	// To the running pod it is as if it dated from a release that refused neither.
	reloadRuntimes(t, "runc", runtimes{"secure": {Path: wrapperOfRunc(t, "runtime", "true")}})
	earlier := runOn(t, "secure")
	c := earlier.Run(t, "app", testnode.Idle)

	ran := t.TempDir() + "/ran"
	entries := runtimes{"secure": {Path: wrapperOfRunc(t, "kata-runtime", "touch "+ran)}, "kata-qemu": {Path: wrapperOfRunc(t, "runtime", "touch "+ran)}}
	kinds := map[string]string{"secure": "kata", "kata-qemu": "kata", "gvisor": "gvisor"}
	if node.Dockerd.HasAPI(t, "1.42") {
		maps.Copy(entries, runtimes{"vm": {Type: "io.containerd.kata.v2"}, "shim": {Type: "io.containerd.runsc.v1"}})
		kinds["vm"], kinds["shim"] = "kata", "gvisor"
	}
	reloadRuntimes(t, "runc", entries)
	_, offered := runtimeStatus(t)
	for handler, kind := range kinds {
		_, err := node.TryRunPod(t, testnode.PodConfig(t), handler)
		wantRefusal(t, err, "runtime_handler", handler, "is "+kind)
		testnode.Equal(t, handler+" is offered", offered[handler] != nil, false)
	}
	wantDoctor(t, "dockshim", "", "runtimes", proto.Finding_OK, `"secure" is Kata`)
	if !testnode.UsesPlain() { // Docker alone would run it.
		wantRefusal(t, createIn(t, earlier), `"secure"`, "has become kata")
	}

	reloadRuntimes(t, "secure", entries)
	_, err := node.TryRunPod(t, testnode.PodConfig(t), "")
	wantRefusal(t, err, "default runtime", "kata")
	ready, offered := runtimeStatus(t)
	testnode.Equal(t, "ready, and the handlers '' and runc offered", fmt.Sprint(ready, offered[""] != nil, offered["runc"] != nil), "true false true")
	wantDoctor(t, "dockshim", "", "runtimes", proto.Finding_FAIL, "Kata")
	testnode.Equal(t, "the output of a pod on runc", outputOf(t, runOn(t, "runc"), "app", "echo hello", nil), "hello")
	testnode.Equal(t, "either got a trial", errorOf(os.Stat(ran)) == nil, false)

	testnode.Equal(t, "the earlier pod", earlier.Status(t).GetState(), runtimeapi.PodSandboxState_SANDBOX_READY)
	testnode.Equal(t, "its container", c.Status(t).GetState(), runtimeapi.ContainerState_CONTAINER_RUNNING)
	earlier.Remove(t)
	testnode.Equal(t, "what Docker has left of it", len(inDocker(t, earlier.Config)), 0)
}
