//go:build integration

// Package vm tests what needs systemd, cgroup v2 or swap. `make test-vm` runs it in a guest, where
// it installs the deb and uses the system's Docker. Emulation makes each container and restart dear.
package vm

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/proto"
)

const tools = "/usr/local/tools"

var (
	cri *testnode.CRI

	docker = flag.String("docker", string(testnode.Containerd), "the set-up: distro for the guest's own Docker, or else Docker 29 with this image store")
	quick  = flag.Bool("quick", false, "test only pods and their limits, on a dockshim that is installed without the deb")
	// A kubelet changes the machine's cgroups and sysctls, and removes other tests' pods, so it gets a boot of its own.
	withKubelet = flag.Bool("kubelet", false, "test only the kubelet's metrics")
	withSELinux = flag.Bool("selinux", false, "test only what a guest that enforces SELinux is for")
	lifetime    = flag.Bool("lifetime", false, "test only an upgrade, a reboot and the removal, all under pods")
)

// TestGuest holds every test, since they share one installation.
func TestGuest(t *testing.T) {
	testnode.NeedGuest(t)
	sh(t, "[ -d "+tools+" ] || { mkdir "+tools+"; tar -C "+tools+" -xf tools.tar; }")
	t.Setenv("DOCKSHIM_TOOLS", tools)
	t.Setenv("PATH", os.Getenv("PATH")+":"+tools+"/support/bin:"+tools+"/crictl/bin")
	if setup := testnode.Setup(*docker); setup != testnode.Distro {
		installDocker29(t, setup)
	}
	t.Log(sh(t, `echo Linux $(uname -r), $(systemctl --version | head -n 1), $(docker info --format 'Docker {{.ServerVersion}} on {{.Driver}}')`))

	registry := testnode.StartRegistry(t)
	t.Cleanup(func() { registry.Stop(t) })
	testnode.WriteFile(t, testnode.CNIConfigFile, testnode.CNIConfig)
	cri = testnode.Connect(t, testnode.Socket)
	if *lifetime {
		testLifetime(t)
		return
	}
	addGPURuntime(t)
	if *quick {
		sh(t, "cp -r installed/usr / && systemctl daemon-reload")
	} else {
		sh(t, "dpkg --install dockshim_*_amd64.deb")
	}
	sh(t, "systemctl start dockshim.socket")

	run := func(name string, test func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			test(t)
			if t.Failed() {
				t.Log(sh(t, "journalctl -t dockshim -n 15 -o cat || true"))
			}
		})
	}
	runLimits := func() {
		run("Pods", testPods)
		run("Devices", testDevices)
		run("CDIDevice", testCDIDevice)
		run("Holder", testHolder)
		run("Monitor", testMonitor)
		run("UserNamespace", testUserNamespace)
		run("InterruptedStarts", testInterruptedStarts)
	}
	if *withSELinux {
		prepareForSELinux(t)
		run("WithoutDockersSELinux", testWithoutDockersSELinux)
		run("Holder", testHolder)
		run("Monitor", testMonitor)
		run("UserNamespace", testUserNamespace)
		run("KubeletMetrics", testKubeletMetrics)
		run("TurningDockersSELinuxOn", testTurningDockersSELinuxOn)
		run("Labels", testLabels)
		run("PodsAreKeptApart", testPodsAreKeptApart)
		run("KubeletMetricsOfConfinedPods", testKubeletMetrics)
		if t.Failed() {
			showDenials(t)
		}
		return
	}
	if *withKubelet {
		run("KubeletMetrics", testKubeletMetrics)
		return
	}
	run("KernelPatches", testKernelPatches)
	if *quick {
		runLimits()
		return
	}
	run("Package", testPackage)
	run("Node", testNode)
	runLimits()
	run("WithoutMonitors", func(t *testing.T) {
		useFlags(t, "--pod-monitor=false")
		defer useFlags(t, "")
		t.Run("Pods", testPods)
		t.Run("Devices", testDevices)
	})
	run("ManagerOff", testManagerOff)
	run("ManagerJoinsUnit", testManagerJoinsUnit)
	run("ManagerMakesCgroup", testManagerMakesCgroup)
	run("ManagerMakesScope", testManagerMakesScope)
	run("BuildSteps", testBuildSteps)
	run("Swap", testSwap)
	run("OtherSocket", testOtherSocket)
	run("Removal", testRemoval)
}

const storeDropIn = "/etc/systemd/system/docker.service.d/store.conf"

// installDocker29 replaces the programs behind the guest's own units, unless it did so before a reboot.
func installDocker29(t *testing.T, setup testnode.Setup) {
	if _, err := os.Stat(storeDropIn); err == nil {
		return
	}
	sh(t, `systemctl stop docker.socket docker containerd; rm -rf /var/lib/{docker,containerd}
for program in `+tools+`/{docker,runc}/bin/*; do cp "$program" "$(command -v "${program##*/}")"; done # In place, so each keeps its SELinux label.`)
	useImageStore(t, setup)
}

func useImageStore(t *testing.T, setup testnode.Setup) {
	testnode.WriteFile(t, storeDropIn, fmt.Sprintf("[Service]\nEnvironment=DOCKER_OPTS=--feature=containerd-snapshotter=%t\n", setup == testnode.Containerd))
	sh(t, "systemctl daemon-reload; systemctl restart docker")
}

var sh = testnode.Shell

func want(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %q, want %q", what, got, want)
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	return strings.TrimSpace(testnode.ReadFile(t, filepath.Join(path...)))
}

func pageOf(t *testing.T, ip string) string {
	return sh(t, "curl -sS --retry 5 --retry-connrefused "+ip)
}

func cgroupOf(pid string) string {
	data, _ := os.ReadFile("/proc/" + pid + "/cgroup") // a process that has ended is in none
	return strings.TrimPrefix(strings.TrimSpace(string(data)), "0::")
}

func mainPID(t *testing.T, unit string) string {
	t.Helper()
	return testnode.Command(t, "systemctl", "show", "--value", "--property=MainPID", unit)
}

func status(t *testing.T) *proto.StatusResponse {
	t.Helper()
	var status proto.StatusResponse
	testnode.Must(t, protojson.Unmarshal([]byte(sh(t, "dockshim status -o json")), &status))
	return &status
}

// useFlags restarts dockshim as an operator would.
func useFlags(t *testing.T, flags string) {
	t.Helper()
	testnode.WriteFile(t, "/etc/default/dockshim", fmt.Sprintf("DOCKSHIM_FLAGS=%q\n", flags))
	sh(t, "systemctl restart dockshim")
	testnode.Eventually(t, cri.Ready)
}

func testPackage(t *testing.T) {
	want(t, "the socket's mode", sh(t, "stat -c %U:%a "+testnode.Socket), "root:600")
	want(t, "the service, before any call,", sh(t, "systemctl show --value -p ActiveState dockshim"), "inactive")
	testnode.Eventually(t, cri.Ready)
	// This returns only once the service has notified its readiness.
	sh(t, "systemctl enable --now dockshim && systemctl is-enabled dockshim.socket")
	want(t, "the OOM score", read(t, "/proc", mainPID(t, "dockshim"), "oom_score_adj"), "-999")
	t.Log(sh(t, "dockshim --version; dockshim doctor"))

	pod := cri.NewPod(t)
	c := pod.Run(t, "web", "echo started; exec httpd -f -h /var/www")
	before, wantUnharmed := c.PID(t), startCounter(t, pod)
	for _, event := range []string{"systemctl kill --signal=KILL dockshim", "dpkg --install dockshim_*_amd64.deb"} {
		old := mainPID(t, "dockshim")
		sh(t, event)
		testnode.Eventually(t, func() error {
			if pid := mainPID(t, "dockshim"); pid == old || pid == "0" {
				return fmt.Errorf("after %s, dockshim has not restarted", event)
			}
			return cri.Ready()
		})
	}
	wantUnharmed()
	want(t, "the container's process", c.PID(t), before)
	want(t, "the pod's page", pageOf(t, pod.IP(t)), "hello")
	want(t, "the log", sh(t, "crictl -r unix://"+testnode.Socket+" -t 2m logs "+c.ID), "started")
}

// testOtherSocket is a swap by hand, as the manuals of earlier releases have it.
func testOtherSocket(t *testing.T) {
	const dropIn = "/etc/systemd/system/dockshim.socket.d"
	sh(t, "systemctl stop dockshim.socket dockshim")
	testnode.WriteFile(t, dropIn+"/cri-dockerd.conf", "[Socket]\nListenStream=\nListenStream=/run/cri-dockerd.sock\n")
	defer os.RemoveAll(dropIn)
	sh(t, "systemctl daemon-reload; systemctl enable --now dockshim.socket dockshim.service")
	sh(t, "dockshim status --container-runtime-endpoint unix:///run/cri-dockerd.sock")
}

func testRemoval(t *testing.T) {
	sh(t, "dpkg --purge dockshim")
	want(t, "what is left", sh(t, "systemctl list-units --state=active --no-legend 'dockshim.*'; find /etc /usr/bin -name 'dockshim*'"), "")
}

func testSwap(t *testing.T) {
	_, err := testnode.Output(exec.Command("timeout", "60", "dockshim", "--fail-swap-on",
		"--container-runtime-endpoint=unix:///run/other.sock", "--state-dir="+t.TempDir()))
	if err == nil || !strings.Contains(err.Error(), "swap is on: /swap") {
		t.Errorf("--fail-swap-on: %v", err)
	}
	sh(t, "dockshim doctor | grep 'WARN.*/swap'")
}

// testNode is a newcomer's first steps, on the kind of host that they have. It also covers the cgroupfs driver on v2.
func testNode(t *testing.T) {
	t.Setenv("DOCKSHIM_BIN", "/usr/bin/dockshim")
	t.Setenv("DOCKSHIM_DOCKER", *docker)
	// The guest has the distribution's Docker already.
	sh(t, "cd "+tools+"; mkdir -p distro-docker/bin; ln -sf $(which dockerd docker-proxy containerd containerd-shim-runc-v2 runc) distro-docker/bin")
	demo := inNode(t, "./demo")
	if !strings.Contains(demo, "0::/runtime") {
		t.Error("the demo's dockerd is not in its cgroup")
	}
	if out := inNode(t, "./integration.test", "-test.v", "-test.run=ManagerMovesOnly|NeverReportsTheRoot"); strings.Count(out, "--- PASS") != 2 {
		t.Error("want two tests to pass")
	}
	want(t, "what the nodes left", sh(t, "find /sys/fs/cgroup /var/tmp -maxdepth 3 -name 'dockshim-node-*'"), "")
}

// inNode runs a program that starts a node. dockerd gives its containerd 15 seconds to
// start, which an emulator on a busy machine can miss: only that earns another try.
func inNode(t *testing.T, program string, args ...string) string {
	t.Helper()
	for try := 1; ; try++ {
		out, err := exec.Command(program, args...).CombinedOutput()
		t.Logf("%s\n%s", program, out)
		if err == nil || try == 3 || !strings.Contains(string(out), "timeout waiting for containerd to start") {
			testnode.Must(t, err)
			return string(out)
		}
	}
}
