package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// peerVariables name the binaries of the peers that the project doesn't build.
var peerVariables = map[string]string{crio: "CRIO", criDockerd: "CRI_DOCKERD"}

// The peers' settings are their defaults, but for what a node without CAP_SYS_RESOURCE needs.
const containerdConfig = `version = 3
[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true
[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "` + testnode.Pause + `"
`

// tunedConfig stops containerd from reading each container's cgroup every second, and from keeping metrics that no one scrapes.
var tunedConfig = strings.Replace(containerdConfig, "restrict_oom", "stats_collect_period = \"24h\"\nrestrict_oom", 1) + `
[plugins."io.containerd.monitor.task.v1.cgroups"]
no_prometheus = true
`

// crioConfig takes the paths of pinns, runc and conmon. The runc is the one that the others run.
const crioConfig = `[crio.image]
signature_policy = "/etc/containers/policy.json"
pause_image = "` + testnode.Pause + `"
[crio.nri]
enable_nri = false
[crio.runtime]
cgroup_manager = "cgroupfs"
default_runtime = "runc"
pinns_path = %q
[crio.runtime.runtimes.runc]
runtime_path = %q
monitor_path = %q
monitor_cgroup = "pod"
`

func (b *bench) startContainerd() {
	b.node.Dockerd.Stop(b)
	testnode.WriteFile(b, "/etc/containerd/config.toml", map[string]string{containerd: containerdConfig, tuned: tunedConfig}[b.run.runtime])
	b.startPeer(testnode.ContainerdSocket, b.node.Setup.Command("containerd"))
}

// startCRIO needs pinns beside the binary, and conmon on the PATH.
func (b *bench) startCRIO() {
	b.node.Dockerd.Stop(b)
	binary := os.Getenv(peerVariables[crio])
	conmon, err := exec.LookPath("conmon")
	testnode.Must(b, err)
	testnode.WriteFile(b, "/etc/containers/policy.json", `{"default": [{"type": "insecureAcceptAnything"}]}`)
	testnode.WriteFile(b, "/etc/crio/crio.conf", fmt.Sprintf(crioConfig, filepath.Join(filepath.Dir(binary), "pinns"), testnode.Tool("runc", "bin", "runc"), conmon))
	// CRI-O would run each plugin a second time, for CHECK. The others don't.
	testnode.WriteFile(b, testnode.CNIConfigFile, strings.Replace(testnode.CNIConfig, "{", `{"disableCheck": true,`, 1))
	b.startPeer("/run/crio/crio.sock", exec.Command(binary))
}

func (b *bench) startCRIDockerd() {
	const socket = "/run/cri-dockerd.sock"
	b.startPeer(socket, exec.Command(os.Getenv(peerVariables[criDockerd]), "--container-runtime-endpoint=unix://"+socket,
		"--network-plugin=cni", "--streaming-bind-addr=127.0.0.1", "--pod-infra-container-image="+testnode.Pause))
}

func (b *bench) startPeer(socket string, cmd *exec.Cmd) {
	b.CRI = testnode.Connect(b, socket)
	b.daemon = testnode.StartProcess(b, b.run.runtime, cmd)
	b.daemon.Await(b, b.Ready)
	b.daemon.Await(b, func() error { return b.Condition("NetworkReady") })
}
