//go:build integration

package features

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// containerd has no part in these tests: it needs gVisor's own shim, which Debian doesn't package.

// withGVisor runs a test where gVisor pods can run. Docker 20.10 can't name the monitor as a shim, and there they are refused.
func withGVisor(t *testing.T, test func()) {
	if node.Dockerd.NamesShims {
		test()
		return
	}
	dockshim().wantError(t, errorOf(node.TryRunPod(t, podConfig(t), gVisor)), "gVisor", "Docker 23")
	testnode.Equal(t, "gVisor is offered", offered(t, gVisor) != nil, false)
}

func gVisorPod(t *testing.T) *testnode.Pod { return dockshim().run(t, podConfig(t), gVisor) }

// sandboxesOf lists the pids of the pod's gVisor kernels.
func sandboxesOf(t *testing.T, pod *testnode.Pod) []string {
	return strings.Fields(testnode.Shell(t, "pgrep -f '^runsc-sandbox .*"+pod.ID[:32]+"' || true"))
}

func kill(t *testing.T, pid string) {
	number, err := strconv.Atoi(pid)
	testnode.Must(t, err)
	testnode.Must(t, syscall.Kill(number, syscall.SIGKILL))
}

func awaitPage(t *testing.T, address string) {
	t.Helper()
	testnode.Eventually(t, func() error {
		reply, err := (&http.Client{Timeout: testnode.Timeout / 8, Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + address)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		page, _ := io.ReadAll(reply.Body)
		return testnode.Is("the page at "+address, string(page), "hello\n")
	})
}

// wantNoTrace removes a pod, and looks for what it may have left.
func wantNoTrace(t *testing.T, pod *testnode.Pod) {
	t.Helper()
	pod.Remove(t)
	awaitNoTrace(t, pod)
}

func awaitNoTrace(t *testing.T, pod *testnode.Pod) {
	t.Helper()
	testnode.Eventually(t, func() error {
		all := testnode.Shell(t, "ps -eo args; cat /proc/mounts; iptables-save; find /run /sys/fs/cgroup /var/lib/dockshim -path /run/job -prune -o -print 2>/dev/null || true")
		return testnode.Is("what is left of the pod", strings.Join(regexp.MustCompile(".*"+pod.ID[:16]+".*").FindAllString(all, -1), "\n"), "")
	})
}

func TestAGVisorPodIsOneSandbox(t *testing.T) {
	withGVisor(t, func() {
		testnode.Equal(t, "its features", offered(t, gVisor).String(), (&runtimeapi.RuntimeHandler{Name: gVisor, Features: &runtimeapi.RuntimeHandlerFeatures{}}).String())
		config := podConfig(t)
		config.PortMappings = []*runtimeapi.PortMapping{{ContainerPort: 80, HostPort: 18080}}
		config.DnsConfig = &runtimeapi.DNSConfig{Servers: []string{"192.0.2.53"}}
		pod, volume := dockshim().run(t, config, gVisor), t.TempDir()
		withVolume := func(config *runtimeapi.ContainerConfig, readOnly bool) *runtimeapi.ContainerConfig {
			config.Mounts = []*runtimeapi.Mount{{HostPath: volume, ContainerPath: "/volume", Readonly: readOnly}}
			return config
		}
		first := pod.Start(t, withVolume(inPod(pod, "init", "echo out; echo err >&2; echo shared | tee /volume/file >/dev/shm/file; exit 3"), false))
		testnode.Equal(t, "an init container's exit code", first.Wait(t).GetExitCode(), 3)
		testnode.Contains(t, "its log", testnode.ReadFile(t, first.LogPath), "stdout F out\n", "stderr F err\n")

		web := pod.Run(t, "web", "httpd -p 127.0.0.1:8080 -h /var/www; httpd -h /var/www; "+testnode.Idle)
		client := pod.Start(t, withVolume(inPod(pod, "client", testnode.Idle), true))
		awaitPage(t, pod.IP(t))
		awaitPage(t, testnode.Address+":18080")
		testnode.Equal(t, "the pod's kernels", len(sandboxesOf(t, pod)), 1)
		testnode.Contains(t, "the kernel's log", client.Exec(t, "dmesg"), "gVisor")
		for script, want := range map[string]string{
			"wget -qO- 127.0.0.1:8080":                   "hello",
			"ip -4 addr | grep -c " + pod.IP(t) + "/":    "1",
			"hostname; cat /etc/resolv.conf":             config.GetHostname() + "\nnameserver 192.0.2.53",
			"cat /volume/file /dev/shm/file":             "shared\nshared",
			"touch /volume/new 2>&1 | grep -c Read-only": "1",
			"ps | grep -c [h]ttpd || true":               "0",
		} {
			testnode.Equal(t, script, client.Exec(t, script), want)
		}
		forward := testnode.StartProcess(t, "port-forward", exec.Command("crictl", "port-forward", pod.ID, "18088:8080"))
		awaitPage(t, "127.0.0.1:18088")
		forward.Kill(t)

		testnode.Equal(t, "docker exec", testnode.Docker(t, "exec", client.ID, "hostname"), config.GetHostname())
		dockshim().wantError(t, errorOf(testnode.Output(exec.Command("docker", "pause", client.ID))), "gVisor")
		web.Stop(t, 600)
		testnode.Equal(t, "the exit code after a trapped SIGTERM", web.Wait(t).GetExitCode(), 0)
		testnode.Equal(t, "its server lives on", errorOf(client.TryExec(t, "wget -qO- 127.0.0.1:8080")) == nil, false)
		web.Remove(t)
		pod.Run(t, "web", "exec httpd -f -h /var/www")
		awaitPage(t, pod.IP(t))
		client.Stop(t, 0)
		testnode.Equal(t, "the exit code after a kill", client.Wait(t).GetExitCode(), 137)
		wantNoTrace(t, pod)
	})
}

func TestProcessesInAGVisorPod(t *testing.T) {
	withGVisor(t, func() {
		config := podConfig(t)
		config.Linux.SecurityContext.NamespaceOptions.Pid = runtimeapi.NamespaceMode_POD
		sharing := dockshim().run(t, config, gVisor)
		leaver := sharing.Start(t, inPod(sharing, "leaver", "(sleep $((4320+1)) &); "+testnode.Idle))
		watcher := sharing.Start(t, inPod(sharing, "watcher", testnode.Idle))
		awaitCount := func(c *testnode.Container, pattern, count string) {
			t.Helper()
			testnode.Eventually(t, func() error {
				return testnode.Is("the processes that match "+pattern, c.Exec(t, "ps -o stat,args | grep -c '"+pattern+"' || true"), count)
			})
		}
		awaitCount(watcher, "[s]leep 4321", "1")
		leaver.Stop(t, 600)
		awaitCount(watcher, "[s]leep 4321", "0")
		awaitCount(watcher, "^Z", "0")

		pod := gVisorPod(t)
		app := inPod(pod, "app", "exec sleep 5432")
		app.Linux.SecurityContext.RunAsUser = &runtimeapi.Int64Value{Value: 33}
		target := pod.Start(t, app)
		testnode.Equal(t, "its user", target.Exec(t, "id -u"), "33")
		readOnly := inPod(pod, "read-only", "touch /new 2>&1")
		readOnly.Linux.SecurityContext.ReadonlyRootfs = true
		testnode.Contains(t, "a write to a read-only root", pod.Start(t, readOnly).Output(t), "Read-only")
		debug := testnode.ContainerConfig("debug", testnode.Idle)
		debug.Linux.SecurityContext.NamespaceOptions = &runtimeapi.NamespaceOption{Pid: runtimeapi.NamespaceMode_TARGET, TargetId: target.ID}
		awaitCount(pod.Start(t, debug), "[s]leep 5432", "1")

		probe := func(timeout int64, command ...string) (*runtimeapi.ExecSyncResponse, error) {
			return node.Runtime.ExecSync(t.Context(), &runtimeapi.ExecSyncRequest{ContainerId: target.ID, Cmd: command, Timeout: timeout})
		}
		for command, code := range map[string]int32{"true": 0, "false": 1, "absent": 127} {
			reply, err := probe(0, command)
			testnode.Must(t, err)
			testnode.Equal(t, "the exit code of "+command, reply.GetExitCode(), code)
		}
		testnode.WantCode(t, errorOf(probe(1, "sleep", "6543")), codes.DeadlineExceeded)
		awaitCount(target, "[s]leep 6543", "0")

		missing := inPod(pod, "missing", "")
		missing.Command = []string{"absent"}
		dockshim().wantError(t, pod.Create(t, missing).TryStart(t), "absent")
		testnode.Equal(t, "the pod after that", target.Exec(t, "echo runs"), "runs")
	})
}

func TestTerminalsAndInputInAGVisorPod(t *testing.T) {
	withGVisor(t, func() {
		const script = `echo size $(stty size); read line; echo "got $line"; until [ "$(stty size)" = "50 132" ]; do sleep 0.1; done; echo resized`
		pod := gVisorPod(t)
		config := inPod(pod, "app", "read first; "+script)
		config.Tty, config.Stdin = true, true
		c := pod.Start(t, config)
		ctx, cancel := context.WithTimeout(t.Context(), testnode.Timeout)
		defer cancel()

		piped := exec.CommandContext(ctx, "crictl", "exec", "-i", c.ID, "wc", "-c")
		piped.Stdin = strings.NewReader(strings.Repeat("x", 1<<20))
		count, err := testnode.Output(piped)
		testnode.Must(t, err)
		testnode.Equal(t, "the bytes that a command read", count, fmt.Sprint(1<<20))

		interrupted := exec.CommandContext(ctx, "crictl", "exec", "-it", c.ID, "sh", "-c", "echo here; exec sleep 4321")
		term := testnode.StartInTerminal(t, interrupted)
		term.Await(t, "here")
		testnode.Must(t, errorOf(term.WriteString("\x03")))
		term.Await(t, "exit code 130")
		_ = interrupted.Wait()

		for _, args := range [][]string{{"exec", "-it", c.ID, "sh", "-c", "read first; " + script}, {"attach", "-it", c.ID}} {
			cmd := exec.CommandContext(ctx, "crictl", args...)
			term := testnode.StartInTerminal(t, cmd)
			testnode.Must(t, errorOf(term.WriteString("\r")))
			term.Await(t, "size")
			testnode.Must(t, errorOf(term.WriteString("keys\r")))
			term.Await(t, "got keys")
			term.Resize(t, 50, 132)
			term.Await(t, "resized")
			testnode.Must(t, cmd.Wait())
		}
	})
}

func TestStatsOfAGVisorPod(t *testing.T) {
	withGVisor(t, func() {
		const mebibyte = 1 << 20
		node.Shim.Use(t, "--metrics-bind-addr=9753")
		pod := gVisorPod(t)
		idle := pod.Run(t, "idle", "exec httpd -f -h /var/www")
		busy := pod.Run(t, "busy", "dd if=/dev/zero bs=100M count=1 | (head -c 1; while :; do :; done)")
		awaitPage(t, pod.IP(t))
		var stats *runtimeapi.LinuxPodSandboxStats
		usage := func(c *testnode.Container) (cpuNanos, memory uint64) {
			for _, of := range stats.GetContainers() {
				if of.GetAttributes().GetId() == c.ID {
					return of.GetCpu().GetUsageCoreNanoSeconds().GetValue(), of.GetMemory().GetWorkingSetBytes().GetValue()
				}
			}
			t.Fatalf("container %s has no stats", c.ID)
			return 0, 0
		}
		testnode.Eventually(t, func() error {
			reply, err := node.Runtime.PodSandboxStats(t.Context(), &runtimeapi.PodSandboxStatsRequest{PodSandboxId: pod.ID})
			testnode.Must(t, err)
			stats = reply.GetStats().GetLinux()
			busyCPU, busyMemory := usage(busy)
			idleCPU, idleMemory := usage(idle)
			return testnode.Is(fmt.Sprint("whether each container has its own share of ", stats), busyCPU > 2e9 && idleCPU < busyCPU/4 &&
				busyMemory > 100*mebibyte && busyMemory < 130*mebibyte && idleMemory < 30*mebibyte &&
				stats.GetCpu().GetUsageCoreNanoSeconds().GetValue() > 1e9, true) // gVisor also counts the time that it waits for a busy node.
		})
		testnode.Equal(t, "the pod has all of the sandbox's memory", stats.GetMemory().GetUsageBytes().GetValue() > 100*mebibyte, true)
		testnode.Equal(t, "it has received", stats.GetNetwork().GetDefaultInterface().GetRxBytes().GetValue() > 0, true)
		testnode.Equal(t, "it has processes", stats.GetProcess().GetProcessCount().GetValue() >= 3, true)
		testnode.Equal(t, "a container's series", testnode.Shell(t, `curl -s 127.0.0.1:9753/metrics | grep 'container="busy"' | cut -d{ -f1 | xargs`),
			"container_cpu_usage_seconds_total container_memory_usage_bytes container_memory_working_set_bytes container_fs_usage_bytes")

		_, err := node.Runtime.UpdateContainerResources(t.Context(), &runtimeapi.UpdateContainerResourcesRequest{
			ContainerId: idle.ID, Linux: &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 256 * mebibyte, CpuShares: 512},
		})
		testnode.Must(t, err)
		testnode.Equal(t, "its limit in a status after a resize", idle.Status(t).GetResources().GetLinux().GetMemoryLimitInBytes(), 256*mebibyte)
	})
}

func awaitNotReady(t *testing.T, pod *testnode.Pod) {
	t.Helper()
	testnode.Eventually(t, func() error {
		return testnode.Is("the pod", pod.Status(t).GetState(), runtimeapi.PodSandboxState_SANDBOX_NOTREADY)
	})
}

func TestAGVisorPodKeepsToItsPodsMemoryLimit(t *testing.T) {
	withGVisor(t, func() {
		pod := gVisorPod(t)
		cgroup := pod.Config.GetLinux().GetCgroupParent() // The kubelet limits this.
		testnode.Shell(t, pick(cgroupV2(), "cd /sys/fs/cgroup"+cgroup+"; echo 0 >memory.swap.max; echo 200M >memory.max",
			"cd /sys/fs/cgroup/memory"+cgroup+"; echo 200M >memory.limit_in_bytes; echo 0 | tee memory.swappiness */memory.swappiness"))
		status := pod.Run(t, "app", "exec tail /dev/zero").Wait(t)
		testnode.Equal(t, "its end", fmt.Sprint(status.GetReason(), " ", status.GetExitCode()), "OOMKilled 137")
		awaitNotReady(t, pod)
		wantNoTrace(t, pod)
	})
}

func TestAGVisorPodOutlivesTheDaemons(t *testing.T) {
	withGVisor(t, func() {
		pod, mark := gVisorPod(t), t.TempDir()
		web, job := pod.Run(t, "web", "exec httpd -f -h /var/www"), inPod(pod, "job", "until [ -e /mark/end ]; do sleep 0.1; done; echo ended; exit 7")
		job.Mounts = []*runtimeapi.Mount{{HostPath: mark, ContainerPath: "/mark"}}
		c, before := pod.Start(t, job), sandboxesOf(t, pod)

		node.Shim.Kill(t)
		node.Dockerd.Stop(t)
		testnode.WriteFile(t, mark+"/end", "")
		testnode.Eventually(t, func() error { return errorOf(testnode.Output(exec.Command("grep", "ended", c.LogPath))) })
		node.Dockerd.Start(t)
		node.Shim.Start(t)

		testnode.Equal(t, "the exit code", c.Wait(t).GetExitCode(), 7)
		testnode.Equal(t, "a new container", pod.Run(t, "client", "wget -qO- 127.0.0.1").Output(t), "hello")
		testnode.Equal(t, "the sandbox", fmt.Sprint(sandboxesOf(t, pod)), fmt.Sprint(before))
		kill(t, before[0])
		testnode.Equal(t, "the exit code after the sandbox was killed", web.Wait(t).GetExitCode(), 137)
		awaitNotReady(t, pod)
		wantNoTrace(t, pod)
	})
}

func TestAGVisorPodEndsWithAnyOfItsProcesses(t *testing.T) {
	withGVisor(t, func() {
		for name, fault := range map[string]func(*testnode.Pod){
			"its monitor": func(pod *testnode.Pod) { kill(t, fmt.Sprint(pod.Monitor(t))) },
			"its holder":  func(pod *testnode.Pod) { kill(t, pod.PID(t)) },
			"its sandbox, while dockshim is down": func(pod *testnode.Pod) {
				node.Shim.Stop(t)
				kill(t, sandboxesOf(t, pod)[0])
				node.Shim.Start(t)
			},
		} {
			t.Log("killing", name)
			pod := gVisorPod(t)
			c := pod.Run(t, "app", testnode.Idle)
			fault(pod)
			awaitNotReady(t, pod)
			pod.Stop(t)
			testnode.Equal(t, "its container ended well", c.Wait(t).GetExitCode() == 0, false)
			wantNoTrace(t, pod)
		}
	})
}

func TestAForcedResetEndsAGVisorPod(t *testing.T) {
	withGVisor(t, func() {
		pod := gVisorPod(t)
		pod.Run(t, "app", testnode.Idle)
		node.Shim.Stop(t)
		defer node.Shim.Start(t)
		testnode.Command(t, "dockshim", "reset", "--force")
		awaitNoTrace(t, pod)
	})
}

func TestWhatAGVisorPodCannotHaveIsRefused(t *testing.T) {
	withGVisor(t, func() {
		r := dockshim()
		for _, options := range []*runtimeapi.NamespaceOption{{Network: runtimeapi.NamespaceMode_NODE}, {Pid: runtimeapi.NamespaceMode_NODE}, {Ipc: runtimeapi.NamespaceMode_NODE}} {
			config := podConfig(t)
			config.Linux.SecurityContext.NamespaceOptions = options
			r.wantError(t, errorOf(r.TryRunPod(t, config, gVisor)), "namespace_options", "gVisor")
		}
		r.wantError(t, errorOf(r.TryRunPod(t, testnode.WithOwnUsers(podConfig(t), 1<<16), gVisor)), "userns_options", "gVisor")
		pod := gVisorPod(t)
		classed, recursive := inPod(pod, "classed", "true"), inPod(pod, "recursive", "true")
		classed.Annotations = map[string]string{containerClass: "slow"}
		recursive.Mounts = []*runtimeapi.Mount{{HostPath: t.TempDir(), ContainerPath: "/volume", Readonly: true, RecursiveReadOnly: true}}
		r.wantError(t, errorOf(pod.TryCreate(t, classed)), "block I/O class", "gVisor")
		r.wantError(t, errorOf(pod.TryCreate(t, recursive)), "recursive_read_only")

		// dockshim finds this one first on its PATH.
		const broken = "/var/lib/bin/runsc"
		working, err := exec.LookPath("runsc")
		testnode.Must(t, err)
		testnode.Must(t, os.WriteFile(broken, []byte("#!/bin/sh\ncase \"$*\" in *' start '*) echo no such platform >&2; exit 1; esac\nexec "+working+" \"$@\"\n"), 0o755))
		defer os.Remove(broken)
		r.wantError(t, errorOf(r.TryRunPod(t, podConfig(t), gVisor)), "gVisor", "no such platform")
		wantNoTrace(t, pod)
		testnode.Equal(t, "what the failed pod left", testnode.Shell(t, "ls /run/dockshim/gvisor; ps -eo stat,args | grep '^[^Z].*[r]unsc-' || true"), "")
	})
}
