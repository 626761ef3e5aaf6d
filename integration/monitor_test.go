//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// withMonitors is t.Parallel for a test that needs them, whatever the run is for.
func withMonitors(t *testing.T) {
	if testnode.UsesPlain() {
		node.Shim.Use(t, "--pod-monitor=true")
	} else {
		t.Parallel()
	}
}

// peakMemory returns the most that a process has had of its own, in bytes, leaving out its program's file.
func peakMemory(t *testing.T, pid int) int {
	kibibytes := func(field string) (n int) {
		_, rest, _ := strings.Cut(testnode.ReadFile(t, fmt.Sprint("/proc/", pid, "/status")), field+":")
		_, err := fmt.Sscan(rest, &n)
		testnode.Must(t, err)
		return n
	}
	return (kibibytes("VmHWM") - kibibytes("RssFile")) << 10
}

func TestMonitorServesDockersCommands(t *testing.T) {
	withMonitors(t)
	pod := node.NewPod(t)
	config := testnode.ContainerConfig("app", `trap 'echo got USR1' USR1; echo ready; while :; do read line && echo "read $line"; done`)
	config.Stdin = true
	config.Linux.Resources = &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 64 << 20}
	c := pod.Start(t, config)
	awaitLogged(t, c, "ready")
	if node.Dockerd.NamesShims {
		testnode.Equal(t, "the container's parent", testnode.ShimOf(t, c.ID), pod.Monitor(t))
	}
	inLogs := func(text string) {
		t.Helper()
		testnode.Eventually(t, func() error {
			return testnode.Is("docker logs has "+text, strings.Contains(testnode.Docker(t, "logs", c.ID), text), true)
		})
	}

	command := exec.Command("docker", "exec", "-i", c.ID, "sh", "-c", "cat; echo to stderr >&2; exit 7")
	command.Stdin = strings.NewReader("to stdin")
	output, err := testnode.Output(command)
	testnode.Contains(t, "docker exec", fmt.Sprint(output, err), "to stdin", "to stderr", "exit status 7")
	output, err = testnode.Output(exec.Command("docker", "exec", c.ID, "no-such-command"))
	testnode.Contains(t, "docker exec of a missing command", fmt.Sprint(output, err), "no-such-command", "not found")

	command = exec.CommandContext(t.Context(), "docker", "exec", "-it", c.ID, "sh", "-c", `until [ "$(stty size)" = "24 80" ]; do sleep 0.1; done; echo sized; read line; echo "got $line"`)
	term := testnode.StartInTerminal(t, command)
	term.Await(t, "sized")
	_, err = term.WriteString("keys\r")
	testnode.Must(t, err)
	term.Await(t, "got keys")
	testnode.Must(t, command.Wait())

	command = exec.CommandContext(t.Context(), "docker", "attach", "--sig-proxy=false", c.ID)
	input, err := command.StdinPipe()
	testnode.Must(t, err)
	attached, _ := startReading(t, command)
	_, err = io.WriteString(input, "attached\n")
	testnode.Must(t, err)
	echoed, _ := io.ReadAll(io.LimitReader(attached, int64(len("read attached"))))
	testnode.Equal(t, "docker attach", string(echoed), "read attached")
	testnode.Must(t, command.Process.Kill())
	_ = command.Wait() // It was killed.

	testnode.Contains(t, "docker top", testnode.Docker(t, "top", c.ID), c.PID(t), "got USR1")
	var stats struct{ MemUsage, PIDs string }
	testnode.Must(t, json.Unmarshal([]byte(testnode.Docker(t, "stats", "--no-stream", "--format={{json .}}", c.ID)), &stats))
	if !regexp.MustCompile(`^[1-9].* / 64MiB$`).MatchString(stats.MemUsage) || stats.PIDs != "1" {
		t.Errorf("docker stats: %+v", stats)
	}

	testnode.Docker(t, "pause", c.ID)
	testnode.Docker(t, "unpause", c.ID)
	testnode.Docker(t, "kill", "--signal=USR1", c.ID)
	inLogs("got USR1")
	inLogs("read attached")
	testnode.Docker(t, "pause", c.ID)
	c.Stop(t, 0)
	testnode.Equal(t, "the exit code of a paused container", fmt.Sprint(c.Status(t).GetExitCode(), " ", testnode.Docker(t, "wait", c.ID)), "137 137")

	stopped := pod.Run(t, "stopped", "echo ready; "+strings.Replace(testnode.Idle, "exit 0", "exit 5", 1))
	stopped.Exec(t, "until pidof sleep; do :; done")
	testnode.Docker(t, "stop", stopped.ID)
	testnode.Equal(t, "the exit code after docker stop", stopped.Wait(t).GetExitCode(), 5)

	pod.Remove(t)
	testnode.Eventually(t, func() error { return testnode.Is("the monitor of a removed pod", testnode.Monitors()[pod.ID], 0) })
}

func TestMonitorPassesATerminalOnToDocker(t *testing.T) {
	withMonitors(t)
	config := testnode.ContainerConfig("app", `while read line; do echo "got $line at $(stty size)"; done`)
	config.Stdin, config.Tty = true, true
	c := node.NewPod(t).Start(t, config)
	term := testnode.StartInTerminal(t, exec.CommandContext(t.Context(), "docker", "attach", c.ID))
	testnode.Eventually(t, func() error {
		_, _ = term.WriteString("keys\r") // The first may come before docker has set the size.
		return testnode.Is("the log has the keys and the size", strings.Contains(testnode.ReadFile(t, c.LogPath), "got keys at 24 80\r"), true)
	})
	term.Await(t, "got keys at 24 80")
	c.Stop(t, 0)
	testnode.Docker(t, "wait", c.ID)
	testnode.Contains(t, "docker logs", testnode.Docker(t, "logs", c.ID), "got keys at 24 80")
}

func TestMonitorLosesNoLineOfAFloodAndStaysSmall(t *testing.T) {
	withMonitors(t)
	const lines, size = 30_000, 10_000
	pod := node.NewPod(t)
	c := pod.Run(t, "app", fmt.Sprintf(`head -c %d /dev/zero | tr '\0' x >/line; echo >>/line; for i in $(seq 100); do cat /line; done >/lines
		for i in $(seq %d); do cat /lines; done; echo end`, size-1, lines/100))
	testnode.Equal(t, "the exit code", c.Wait(t).GetExitCode(), 0)
	testnode.Equal(t, "the log's lines, by their length", testnode.Shell(t, "cut -d' ' -f4- "+c.LogPath+" | uniq -c | awk '{print $1, length($2)}'"),
		fmt.Sprint(lines, " ", size-1, "\n1 3"))
	testnode.Must(t, os.Remove(c.LogPath))
	if peak := peakMemory(t, pod.Monitor(t)); peak > 16<<20 {
		t.Errorf("the monitor took %d bytes", peak)
	}
	testnode.Docker(t, "wait", c.ID)
	testnode.Contains(t, "docker logs", testnode.Shell(t, "docker logs "+c.ID+" | cut -c1-80 | uniq"), "bytes of output are only in the pod's log]")
}

func TestMonitorMarksAndCountsWhatAFullDiskLoses(t *testing.T) {
	node.Shim.Use(t, "--pod-monitor=true", "--metrics-bind-addr=127.0.0.1:9199")
	gaps := func() int {
		n, _ := strconv.Atoi(regexp.MustCompile(`(?m)^dockshim_log_gaps_total (\d+)$`).FindStringSubmatch(httpGet(t, "http://127.0.0.1:9199/metrics"))[1])
		return n
	}
	config := testnode.PodConfig(t)
	config.LogDirectory = t.TempDir()
	testnode.Must(t, syscall.Mount("tmpfs", config.LogDirectory, "tmpfs", 0, "size=256k"))
	t.Cleanup(func() { _ = syscall.Unmount(config.LogDirectory, syscall.MNT_DETACH) })
	before, pod := gaps(), node.RunPod(t, config)

	const lines = 500_000
	c := pod.Run(t, "app", paddedLines("1", fmt.Sprint(lines)))
	c.Wait(t)
	testnode.Must(t, syscall.Mount("", config.LogDirectory, "", syscall.MS_REMOUNT, "size=8m"))
	awaitLogged(t, c, "were lost here")
	stdout, _ := loggedOutput(t, c.LogPath)
	kept, mark, _ := strings.Cut(stdout, "[dockshim: ")
	wantSameText(t, "what was kept", kept, wantPaddedLines(len(kept)/100))
	testnode.Equal(t, "the mark", mark, fmt.Sprint(lines*100-len(kept), " bytes of output were lost here, as the log could not be written]\n"))
	testnode.Equal(t, "the gaps that were counted", gaps()-before, 1)
	if peak := peakMemory(t, pod.Monitor(t)); len(kept) < 2<<20 || peak > 32<<20 {
		t.Errorf("%d bytes were kept, and the monitor took %d", len(kept), peak)
	}
}

func TestMonitorOwnsAnExecsPipes(t *testing.T) {
	withMonitors(t)
	c := node.NewPod(t).Run(t, "app", testnode.Idle)
	// A probe or a hook that leaves a child passes, and the child lives on though it prints.
	reply, err := node.Runtime.ExecSync(t.Context(), &runtimeapi.ExecSyncRequest{
		ContainerId: c.ID, Cmd: []string{"sh", "-c", "(" + awaitCue("go") + "seq 100000 && touch /survived) & echo started"}, Timeout: 60,
	})
	testnode.Must(t, err)
	testnode.Equal(t, "the reply", fmt.Sprint(string(reply.GetStdout()), reply.GetExitCode()), "started\n0")
	giveCue(t, c, "go")
	c.Exec(t, awaitCue("survived"))

	// A pager may rest for longer than a client that holds up a container may.
	command := transport("spdy").crictl(t, "exec", c.ID, "head", "-c", "50000000", "/dev/zero")
	stdout, _ := startReading(t, command)
	time.Sleep(18 * time.Second)
	c.Exec(t, "true")
	total, err := io.Copy(io.Discard, stdout)
	testnode.Must(t, err)
	testnode.Must(t, command.Wait())
	testnode.Equal(t, "the bytes that the pager got", total, 50_000_000)
}

func TestMonitorGivesAnAttachedClientAllOutput(t *testing.T) {
	withMonitors(t)
	config := testnode.ContainerConfig("app", "read line; head -c 30000000 /dev/zero")
	config.Stdin, config.StdinOnce = true, true
	command := transport("spdy").crictl(t, "attach", "-i", node.NewPod(t).Start(t, config).ID)
	command.Stdin = strings.NewReader("go\n")
	output, err := testnode.Output(command)
	testnode.Must(t, err)
	testnode.Equal(t, "the bytes that the client got", len(output), 30_000_000)
}

func TestMonitorIsOutOfItsPodsReach(t *testing.T) {
	withMonitors(t)
	config := podWithCgroup(t)
	config.Hostname, config.Linux.SecurityContext.NamespaceOptions.Network = "", runtimeapi.NamespaceMode_NODE
	pod := node.RunPod(t, config)
	c := pod.Run(t, "app", testnode.Idle)
	monitor, socket := fmt.Sprint(pod.Monitor(t)), testnode.MonitorSocket(pod.ID)

	testnode.Contains(t, "the monitor's cgroup", cgroupOfProcess(t, monitor, "memory"), "/dockshim-monitors")
	testnode.Equal(t, "owners and modes", testnode.Command(t, "stat", "-c", "%U %a", testnode.MonitorsDir, socket, testnode.StatusDir), "root 700\nroot 600\nroot 700")
	// An abstract socket would be open to any pod on the node's network.
	testnode.Equal(t, "its sockets", testnode.Shell(t, "ss -Hlxp | awk '/pid="+monitor+",/ {print $5}'"), socket)
	testnode.Equal(t, "what a command inherits", c.Exec(t, "echo $(ls /proc/self/fd) $GOMAXPROCS"), "0 1 2 3")
}

func TestMonitorServesAPodWithAPauseContainer(t *testing.T) {
	node.Shim.Use(t, "--pod-monitor=true", "--pod-holder=pause")
	config := testnode.PodConfig(t)
	config.Linux.Sysctls = map[string]string{"kernel.domainname": "example.org"}
	pod := node.RunPod(t, config)
	c := pod.Run(t, "app", "hostname; cat /proc/sys/kernel/domainname; readlink /proc/self/ns/net; "+awaitCue("go")+"echo last; exit 4")
	testnode.Equal(t, "the network mode", testnode.Docker(t, "inspect", "-f", "{{.HostConfig.NetworkMode}}", c.ID), "container:"+pod.ID)

	node.Shim.Stop(t)
	testnode.WriteFile(t, "/proc/"+testnode.Docker(t, "inspect", "-f", "{{.State.Pid}}", c.ID)+"/root/go", "")
	awaitLogged(t, c, "last")
	node.Shim.Start(t, "--pod-monitor=true")
	testnode.Equal(t, "the exit code", c.Wait(t).GetExitCode(), 4)
	network, _ := os.Readlink("/proc/" + pod.PID(t) + "/ns/net")
	testnode.Equal(t, "the log", c.Output(t), config.GetHostname()+"\nexample.org\n"+network+"\nlast")

	pod.Stop(t)
	testnode.Eventually(t, func() error { return testnode.Is("the monitor of a stopped pod", testnode.Monitors()[pod.ID], 0) })
}

func TestMonitorMakesItsFilesAgain(t *testing.T) {
	node.Shim.Use(t, "--pod-monitor=true")
	pod := node.NewPod(t)
	c := pod.Run(t, "app", "echo before; "+awaitCue("go")+"echo after; exit 6")
	monitor := pod.Monitor(t)
	testnode.Command(t, "rm", "-r", testnode.MonitorsDir, testnode.StatusDir)

	testnode.Must(t, rotateLog(t, c))
	c.Exec(t, "touch /go")
	testnode.Equal(t, "the exit code", c.Wait(t).GetExitCode(), 6)
	stdout, _ := loggedOutput(t, c.LogPath)
	testnode.Equal(t, "the log", stdout, "before\nafter\n")
	testnode.Equal(t, "a new container's log", pod.Run(t, "next", "echo next").Output(t), "next")
	testnode.Equal(t, "the monitor", pod.Monitor(t), monitor)
}
