//go:build integration

package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestKilledMonitor(t *testing.T) {
	needMonitorsAsParents(t)
	for _, away := range []string{"nobody", "dockshim", "containerd"} {
		t.Run(away+" is away", func(t *testing.T) {
			r := newRig(t, direct)
			pod := node.NewPod(t)
			finished := pod.Run(t, "finished", "true")
			finished.Wait(t)
			// The first would end well on the signal that a careless clean-up sends, and the second ends well by itself.
			idle, job := runCued(t, pod, "idle", testnode.Idle), runCued(t, pod, "job", "true")
			idle.cue(t)
			monitor := pod.Monitor(t)
			switch away {
			case "dockshim":
				node.Shim.Stop(t)
			case "containerd":
				node.Dockerd.Containerd.Stop(t)
			}
			testnode.Must(t, syscall.Kill(monitor, syscall.SIGSTOP))
			job.cue(t)
			testnode.Eventually(t, job.hasEnded)
			testnode.Must(t, syscall.Kill(monitor, syscall.SIGKILL))
			testnode.Eventually(t, idle.hasEnded)
			if away == "dockshim" {
				r.start()
			}

			testnode.Equal(t, "the exit of one that ran", firstExit(t, idle.Container), "255 Unknown")
			testnode.Equal(t, "the exit that the monitor never saw", firstExit(t, job.Container), "255 Unknown")
			testnode.Equal(t, "the exit that it had saved", firstExit(t, finished), "0 Completed")
			node.Dockerd.StartContainerd(t)
			attempt := uint32(0)
			testnode.Eventually(t, func() error { // Docker takes a moment to find its containerd again.
				attempt++
				next := testnode.ContainerConfig("idle", "echo again")
				next.Metadata.Attempt, next.LogPath = attempt, fmt.Sprint("idle/", attempt, ".log")
				c, err := pod.TryCreate(t, next)
				if err == nil {
					err = c.TryStart(t)
				}
				if err == nil {
					testnode.Equal(t, "the next attempt's log", c.Output(t), "again")
				}
				return err
			})
		})
	}
}

// The audit at the end finds what is left.
func TestAKilledMonitorAndAKilledExecLeaveNoFiles(t *testing.T) {
	needMonitors(t)
	r := newRig(t, direct)
	pod := node.NewPod(t)
	c := pod.Run(t, "app", testnode.Idle)
	go func() { _, _ = execSync(t.Context(), c.ID, "sleep", "600") }() // The kill ends it.
	testnode.Eventually(t, func() error {
		files, _ := filepath.Glob(testnode.MonitorSocket(pod.ID) + "*")
		return testnode.Is("the socket and the fifos", len(files), 3)
	})
	r.crash()
	testnode.Must(t, syscall.Kill(pod.Monitor(t), syscall.SIGKILL))
	firstExit(t, c)
	testnode.WriteFile(t, testnode.StatusDir+"/."+strings.Repeat("ab", 32), "") // As from a monitor that was killed at a start.
}

// On Docker 20.10 the monitor is not a container's parent, but all output goes through it.
func TestKilledMonitorOnAnOldDocker(t *testing.T) {
	needMonitors(t)
	if testnode.GuestIsNode() {
		t.Skip("the guest's Docker can name a shim")
	}
	node.Dockerd.Use(t, testnode.Distro, testnode.DockerdOptions{})
	newRig(t, direct)
	pod := node.NewPod(t)
	idle := pod.Run(t, "idle", testnode.Idle)
	testnode.Must(t, syscall.Kill(pod.Monitor(t), syscall.SIGKILL))
	testnode.Equal(t, "the exit", firstExit(t, idle), "137 Error")
	testnode.Equal(t, "a new container's log", pod.Run(t, "next", "echo again").Output(t), "again")
}

// systemd removes a container's cgroup as soon as it is empty. Where there is none, the test does.
func TestAnOOMKillIsKnownThoughItsCgroupIsGone(t *testing.T) {
	needMonitorsAsParents(t)
	newRig(t, direct)
	pod := node.NewPod(t)
	for want, script := range map[string]string{"137 OOMKilled": "exec tail /dev/zero", "137 Error": "exit 137"} {
		config := testnode.ContainerConfig(want[4:], "until [ -e /go ]; do sleep 0.05; done; "+script)
		config.Linux.Resources = &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 20 << 20, MemorySwapLimitInBytes: 20 << 20}
		started := pod.Start(t, config)
		c, monitor := cued{started, "/proc/" + started.PID(t) + "/root"}, pod.Monitor(t)
		testnode.Docker(t, "top", c.ID) // Docker has finished its start.
		testnode.Must(t, syscall.Kill(monitor, syscall.SIGSTOP))
		c.cue(t)
		testnode.Eventually(t, c.hasEnded)
		testnode.Eventually(t, func() error {
			for _, dir := range cgroupsWithIDs() {
				if idPattern.FindString(filepath.Base(dir)) == c.ID {
					if err := os.Remove(dir); err != nil {
						return err
					}
				}
			}
			return nil
		})
		testnode.Must(t, syscall.Kill(monitor, syscall.SIGCONT))
		testnode.Equal(t, "the exit", firstExit(t, c.Container), want)
		testnode.Docker(t, "wait", c.ID)
	}
}
