//go:build integration

package faults

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// needMonitors leaves a test to the runs in which pods have them.
func needMonitors(t *testing.T) {
	if testnode.UsesPlain() {
		t.Skip("this test runs with HOLDER=process or pause")
	}
}

var liveRestore = testnode.DockerdOptions{SeparateContainerd: true, Config: map[string]any{"live-restore": true}}

// needMonitorsAsParents also swaps a Docker that can't name a shim for one that can.
func needMonitorsAsParents(t *testing.T) {
	needMonitors(t)
	setup := node.Setup
	if !node.Dockerd.NamesShims {
		setup = testnode.Containerd
	}
	node.Dockerd.Use(t, setup, liveRestore)
}

// cued is a container that waits for its cue, which can be given while any daemon is away.
type cued struct {
	*testnode.Container
	root string
}

func runCued(t *testing.T, pod *testnode.Pod, name, script string) cued {
	c := pod.Run(t, name, "until [ -e /go ]; do sleep 0.05; done; "+script)
	return cued{c, "/proc/" + c.PID(t) + "/root"}
}

func (c cued) cue(t *testing.T) { testnode.WriteFile(t, c.root+"/go", "") }

func (c cued) hasEnded() error {
	_, err := os.Stat(c.root)
	return testnode.Is("the container's process is gone", err != nil, true)
}

// logText leaves out the head of each record.
func logText(t *testing.T, c *testnode.Container) string {
	return testnode.Command(t, "cut", "-d ", "-f4-", c.LogPath)
}

// firstExit returns the first status that says that a container has exited.
func firstExit(t *testing.T, c *testnode.Container) (exit string) {
	t.Helper()
	testnode.Eventually(t, func() error {
		reply, err := node.Runtime.ContainerStatus(t.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: c.ID})
		exit = fmt.Sprint(reply.GetStatus().GetExitCode(), " ", reply.GetStatus().GetReason())
		if err != nil {
			return err
		}
		return testnode.Is("the state", reply.GetStatus().GetState(), exited)
	})
	return exit
}

func TestOutageOfAnyDaemonLosesNothing(t *testing.T) {
	needMonitors(t)
	node.Dockerd.Use(t, node.Setup, liveRestore)
	for _, daemon := range []string{"dockshim", "dockerd", "containerd"} {
		for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL, syscall.SIGSTOP} {
			t.Run(fmt.Sprint(daemon, ", ", signal), func(t *testing.T) { testOutage(t, newRig(t, direct), daemon, signal) })
		}
	}
}

func testOutage(t *testing.T, r *rig, daemon string, signal syscall.Signal) {
	const lines = 500_000 // They are more than every buffer on the way to Docker holds.
	config := testnode.PodConfig(t)
	config.DnsConfig = &runtimeapi.DNSConfig{Servers: []string{nameserver}}
	pod := node.RunPod(t, config)
	printer := runCued(t, pod, "printer", fmt.Sprintf("seq %d; touch /done; %s", lines, testnode.Idle))
	jobs := map[string]cued{"0 Completed": runCued(t, pod, "success", "echo last"), "3 Error": runCued(t, pod, "failure", "echo last; exit 3")}

	process, start := node.Shim.Process, r.start
	switch daemon {
	case "dockerd":
		process, start = node.Dockerd.Process, func() { node.Dockerd.Start(t) }
	case "containerd":
		process, start = node.Dockerd.Containerd, func() { node.Dockerd.StartContainerd(t) }
	}
	process.Signal(t, signal)
	if signal == syscall.SIGSTOP {
		start = func() { process.Signal(t, syscall.SIGCONT) }
	} else {
		process.Wait(t)
	}
	func() {
		defer start()
		end := time.Now().Add(time.Duration(scale(1, 60)) * time.Second)
		printer.cue(t)
		for _, job := range jobs {
			job.cue(t)
			testnode.Eventually(t, job.hasEnded)
		}
		testnode.Eventually(t, func() error {
			return testnode.Is("the log has the last line", strings.HasSuffix(logText(t, printer.Container), fmt.Sprint(lines)), true)
		})
		for probed := false; !probed || time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
			probed = true
			if daemon != "dockshim" {
				printer.Exec(t, "until [ -e /done ]; do sleep 0.05; done")
			}
		}
		for want, job := range jobs {
			if daemon == "containerd" && node.MonitorsAreParents() { // The kubelet needn't wait for its return.
				testnode.Equal(t, "the exit", firstExit(t, job.Container), want)
			}
		}
	}()

	testnode.Eventually(t, node.Ready)
	for want, job := range jobs {
		got := firstExit(t, job.Container)
		if node.MonitorsAreParents() || daemon != "containerd" || got != "255 Unknown" {
			testnode.Equal(t, "the exit", got, want)
		}
		testnode.Equal(t, "a job's log", logText(t, job.Container), "last")
		if node.MonitorsAreParents() {
			testnode.Equal(t, "what Docker has", testnode.Docker(t, "wait", job.ID)+" "+testnode.Docker(t, "logs", job.ID), want[:1]+" last")
		}
	}
	testnode.Equal(t, "the printer's log is whole", logText(t, printer.Container) == testnode.Command(t, "seq", fmt.Sprint(lines)), true)
	testnode.Equal(t, "the printer's state", printer.Status(t).GetState(), running)
}

func TestAnExitSurvivesARestartOfEveryDaemonAndAPrune(t *testing.T) {
	needMonitorsAsParents(t)
	r := newRig(t, direct)
	pod := node.NewPod(t)
	job := runCued(t, pod, "job", "echo last; exit 3")
	config := testnode.ContainerConfig("hog", "until [ -e /go ]; do sleep 0.05; done; exec tail /dev/zero")
	config.Linux.Resources = &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 20 << 20, MemorySwapLimitInBytes: 20 << 20}
	started := pod.Start(t, config)
	hog := cued{started, "/proc/" + started.PID(t) + "/root"}
	startedAt := job.Status(t).GetStartedAt()

	node.Shim.Kill(t)
	node.Dockerd.Stop(t)
	node.Dockerd.Containerd.Stop(t)
	for _, c := range []cued{job, hog} {
		c.cue(t)
		testnode.Eventually(t, c.hasEnded)
	}
	node.Dockerd.Start(t)
	testnode.Docker(t, "wait", job.ID, hog.ID)
	testnode.Docker(t, "rm", job.ID, hog.ID)
	r.start()
	testnode.Equal(t, "the job's exit", firstExit(t, job.Container), "3 Error")
	testnode.Equal(t, "its start", job.Status(t).GetStartedAt(), startedAt)
	testnode.Equal(t, "its log", logText(t, job.Container), "last")
	testnode.Equal(t, "the hog's exit", firstExit(t, hog.Container), "137 OOMKilled")
}
