//go:build integration

// Package samples runs NRI's own sample plugins, unmodified, under a real kubelet on dockshim and on containerd.
// A plugin in WebAssembly runs beside them.
package samples

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const (
	hookLog = "/var/lib/samples/hooks"
	// envWasm names the build of the wasm folder. It is made outside the node, which has no Go.
	envWasm = "DOCKSHIM_WASM_PLUGIN"

	manifest = `
apiVersion: v1
kind: Pod
metadata:
  name: sample
  annotations:
    devices.nri.io/container.app: '[{"path": "/dev/injected", "type": "c", "major": 1, "minor": 5, "file_mode": 416, "gid": 33}]'
    mounts.nri.io/container.app: '[{"source": "/var/lib/samples", "destination": "/injected", "type": "bind", "options": ["bind", "ro"]}]'
    ulimits.nri.containerd.io/container.app: '[{"type": "nofile", "soft": 2222, "hard": 3333}]'
spec:
  terminationGracePeriodSeconds: 2
  containers:
  - {name: app, image: ` + testnode.Busybox + `, command: [sh, -c, "` + testnode.Idle + `"]}
  - {name: other, image: ` + testnode.Busybox + `, command: [sh, -c, "` + testnode.Idle + `"]}
`
	look = `stat -c '%A %g %t:%T' /dev/injected; head -c 4 /dev/injected | wc -c; cat /injected/file; touch /injected/file 2>&1
		echo $(ulimit -Sn) $(ulimit -Hn) $(grep 'open files' /proc/1/limits) $FROM_WASM`
	want = "crw-r----- 33 1:5\n4\nfrom the node\ntouch: /injected/file: Read-only file system\n2222 3333 Max open files 2222 3333 files yes"
)

var node = testnode.New(testnode.Config{Tools: []string{"kubernetes", "nri-samples"}, Prepare: installPlugins})

func TestMain(m *testing.M) { node.Main(m) }

// installPlugins has each runtime start two plugins from its folder. The other two connect at the socket.
func installPlugins(t testnode.T) {
	for _, folder := range []string{"/opt/nri/plugins", testnode.PeerPluginDir} {
		testnode.Command(t, "install", "-D", testnode.Tool("nri-samples", "bin", "hook-injector"), folder+"/10-hook-injector")
		testnode.Command(t, "install", os.Getenv(envWasm), folder+"/30-wasm")
	}
	testnode.WriteFile(t, "/var/lib/samples/file", "from the node\n")
	testnode.WriteFile(t, "/etc/containers/oci/hooks.d/log.json", `{"version": "1.0.0", "stages": ["prestart", "poststop"], "when": {"always": true},
		"hook": {"path": "/bin/sh", "args": ["sh", "-c", "grep -o '\"io.kubernetes.cri.container-name\":\"app\"' | tee -a `+hookLog+`"]}}`)
}

func TestSamplePlugins(t *testing.T) {
	testnode.StartPeer(t)
	kubernetes := cluster.Start(t, cluster.KubeletOptions{})
	for _, runtime := range []struct{ name, socket, nriSocket string }{
		{"containerd", testnode.PeerSocket, testnode.PeerNRISocket}, {"docker", testnode.Socket, testnode.NRISocket},
	} {
		t.Run(runtime.name, func(t *testing.T) {
			node.Watch(t)
			kubernetes.RestartKubelet(t, cluster.KubeletOptions{Socket: runtime.socket})
			// These plugins have no flag for the socket, so each is shown the runtime's at the usual path.
			for _, name := range []string{"device-injector", "ulimit-adjuster"} {
				plugin := testnode.StartProcess(t, name, exec.Command("unshare", "--mount", "sh", "-ec",
					`mount --bind "$0" `+testnode.NRISocket+`; exec "$1" -idx 20`, runtime.nriSocket, name))
				defer plugin.Kill(t)
				plugin.Await(t, func() error {
					return testnode.Is("whether it has started", strings.Contains(plugin.Log(), "Started plugin"), true)
				})
			}
			testnode.WriteFile(t, hookLog, "")
			create := exec.Command("kubectl", "create", "--validate=false", "--filename=-")
			create.Stdin = strings.NewReader(manifest)
			_, err := testnode.Output(create)
			testnode.Must(t, err)
			kubectl := func(args ...string) string { return testnode.Command(t, "kubectl", args...) }
			kubectl("wait", "pod/sample", "--for=condition=Ready", "--timeout=2m")

			testnode.Contains(t, "the container's id", kubectl("get", "pod/sample", "--output=jsonpath={.status.containerStatuses[0].containerID}"), runtime.name+"://")
			testnode.Equal(t, "what the container has", kubectl("exec", "sample", "--container=app", "--", "sh", "-c", look), want)
			testnode.Equal(t, "what the other container has", kubectl("exec", "sample", "--container=other", "--", "sh", "-c", "ls -d /injected /dev/injected 2>/dev/null; true"), "")
			hooksRun := func(count int) error {
				log, err := os.ReadFile(hookLog)
				return errors.Join(err, testnode.Is("the hooks that ran for the container", strings.Count(string(log), "\n"), count))
			}
			testnode.Must(t, hooksRun(1))
			kubectl("delete", "pod/sample", "--timeout=2m")
			testnode.Eventually(t, func() error { return hooksRun(2) })
		})
	}
}
