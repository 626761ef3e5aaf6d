//go:build integration

package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

// Patterns for atOpen. A record is written under a name that starts with a dot.
const (
	writesSandbox = `/sandboxes/\.`
	writesHolder  = `/holders/\.`
	joinsCgroup   = `[0-9a-f]{64}(\.scope)?/cgroup\.procs$`
	limitsCgroup  = `[0-9a-f]{64}(\.scope)?/cpu\.(shares|weight)$`
)

// A holderStep is a trap, and what a holder has when dockshim is in it. The second shows that the step was hit.
type holderStep struct {
	name string
	set  func(*testing.T, *rig) trap
	has  string
}

const wholeHolder = "record process shm cgroup confined"

// partsOfHolder says what the node has of a holder other than the bystander's, and gives its pid if it runs.
func partsOfHolder(t *testing.T, bystander string) (parts string, pid int) {
	other := func(text string) bool { id := idPattern.FindString(text); return id != "" && id != bystander }
	var has []string
	note := func(part string, present bool) {
		if present {
			has = append(has, part)
		}
	}
	records, _ := os.ReadDir(testnode.HoldersDir)
	var holder process
	for _, p := range processes() {
		if p.command == "dockshim-holder" || p.command == "/pause" && other(p.cgroups) {
			holder = p
		}
	}
	note("record", slices.ContainsFunc(records, func(file os.DirEntry) bool { return other(file.Name()) }))
	note("process", holder.pid != 0)
	note("shm", slices.ContainsFunc(mountPoints(t), func(point string) bool { return strings.HasPrefix(point, shmDir) && other(point) }))
	note("cgroup", other(holder.cgroups))
	note("confined", holder.command == "/pause")
	return strings.Join(has, " "), holder.pid
}

// reach makes a call, and returns once it is held at the step. The call's result follows on the channel.
func (s holderStep) reach(t *testing.T, r *rig, bystander string, call func(context.Context) error) (held trap, holderPID int, result <-chan error) {
	t.Helper()
	held = s.set(t, r)
	t.Cleanup(held.lift)
	returned := make(chan error, 1)
	go func() { returned <- call(t.Context()) }()
	held.await(t)
	testnode.Within(t, 10*time.Second, func() error { // What goes on beside the held step may take a moment more.
		var has string
		has, holderPID = partsOfHolder(t, bystander)
		return testnode.Is("what the holder has", has, s.has)
	})
	return held, holderPID, returned
}

// crashIn kills dockshim while a trap holds it, and starts it again.
func (r *rig) crashIn(t *testing.T, held trap) {
	node.Shim.Kill(t)
	held.lift()
	r.start()
}

// holderRig has a running pod that no test may disturb. Each step ends with an audit of the node.
func holderRig(t *testing.T) (r *rig, bystander instance, step func(name string, test func(*testing.T))) {
	needProcess(t)
	r = newRig(t, proxied)
	host := newPod(t, testnode.Idle)
	bystander = host.run(t)
	return r, bystander, func(name string, test func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			testnode.ShowLogOnFailure(t, "dockshim")
			test(t)
			host.stillIs(t, bystander)
			r.check(t)
		})
	}
}

func TestKillsWhileAHolderIsSetUp(t *testing.T) {
	r, bystander, step := holderRig(t)
	for i, s := range []holderStep{
		{"after its record", atOpen(1, writesSandbox), "record"},
		{"after its spawn", atOpen(2, writesHolder), "record process"},
		{"after its shm", atOpen(1, joinsCgroup), "record process shm"},
		{"after its cgroup", atOpen(1, limitsCgroup), "record process shm cgroup"},
		{"after its confinement", atRequest(dockertest.CNIAddDone, dockertest.Hang), wholeHolder},
	} {
		begin := func(t *testing.T) (*pod, trap, int, <-chan error) {
			p := newPod(t, testnode.Idle)
			if i%2 == int(*seed%2) {
				p.withOwnUsers()
			}
			held, pid, result := s.reach(t, r, bystander.sandboxID, func(ctx context.Context) error { return errorOf(p.runSandbox(ctx, 0)) })
			t.Cleanup(func() { retry(t, p.remove) })
			return p, held, pid, result
		}
		step("dockshim "+s.name, func(t *testing.T) {
			p, held, _, _ := begin(t)
			r.crashIn(t, held)
			sandboxes, _, err := list(t.Context(), p.sandbox.GetLabels())
			if err != nil || len(sandboxes) != 1 || sandboxes[0].GetState() != unready {
				t.Fatalf("want one sandbox that is not ready: %v, %v", sandboxes, err)
			}
			p.run(t)
			testnode.Must(t, p.remove(t.Context()))
		})
		if s.has == "record" {
			continue
		}
		step("the holder "+s.name, func(t *testing.T) {
			p, held, pid, result := begin(t)
			killHolder(t, pid)
			held.lift()
			if <-result == nil {
				t.Error("the sandbox was made without its holder")
			}
			if sandboxes, _, err := list(t.Context(), p.sandbox.GetLabels()); err != nil || len(sandboxes) > 0 {
				t.Errorf("the failed call left %v, %v", sandboxes, err)
			}
		})
	}
}

// killHolder returns once the process has ended, whether or not its parent knows.
func killHolder(t *testing.T, pid int) {
	t.Helper()
	if pid <= 0 {
		t.Fatal("no holder runs")
	}
	testnode.Must(t, syscall.Kill(pid, syscall.SIGKILL))
	testnode.Eventually(t, func() error {
		status, err := os.ReadFile(fmt.Sprint("/proc/", pid, "/status"))
		return testnode.Is("whether the holder has ended", err != nil || strings.Contains(string(status), "zombie") && strings.Contains(string(status), "Threads:\t1\n"), true)
	})
}

func TestKillsWhileAHolderIsTornDown(t *testing.T) {
	r, bystander, step := holderRig(t)
	for _, s := range []holderStep{
		{"after its end", atOpen(1, joinsCgroup), "record shm"},
		{"before its container's edits go", atRequest(dockertest.ContainerRemove, dockertest.HoldReply), "record"},
	} {
		step(s.name, func(t *testing.T) {
			p := newPod(t, testnode.Idle).withOwnUsers()
			in := p.run(t)
			t.Cleanup(func() { retry(t, p.remove) })
			testnode.Must(t, stopContainer(t.Context(), in.containerID))
			stray := startInCgroupOf(t, in.sandboxID)
			held, _, _ := s.reach(t, r, bystander.sandboxID, func(ctx context.Context) error { return removeSandbox(ctx, in.sandboxID) })
			r.crashIn(t, held)
			testnode.Must(t, sandboxIs(in.sandboxID, unready)())
			testnode.Must(t, errors.Join(p.remove(t.Context()), isFree(in.ip)))
			testnode.Equal(t, "the exit code of the other process in the holder's cgroup", stray.Wait(t), -1)
		})
	}
	// No trap can hold an unlink, but a mount point refuses one. That leaves on the disk what a kill just before it would.
	for _, s := range []struct{ name, folder, has string }{
		{"before its record goes", testnode.HoldersDir, "record"},
		{"after its record", r.stateDir + "/sandboxes", ""},
	} {
		step(s.name, func(t *testing.T) {
			p := newPod(t, testnode.Idle).withOwnUsers()
			in := p.run(t)
			t.Cleanup(func() { retry(t, p.remove) })
			testnode.Must(t, stopSandbox(t.Context(), in.sandboxID))
			record := s.folder + "/" + in.sandboxID
			testnode.Command(t, "mount", "--bind", record, record)
			unmount := sync.OnceFunc(func() { testnode.Command(t, "umount", record) })
			t.Cleanup(unmount)
			t.Log("the removal:", removeSandbox(t.Context(), in.sandboxID))
			has, _ := partsOfHolder(t, bystander.sandboxID)
			testnode.Equal(t, "what the holder has", has, s.has)
			r.crashIn(t, trap{lift: unmount})
			testnode.Must(t, sandboxIs(in.sandboxID, unready)())
			testnode.Must(t, errors.Join(p.remove(t.Context()), isFree(in.ip)))
		})
	}
}

// startInCgroupOf starts a process beside a holder. Without one, systemd removes the cgroup as soon as the holder ends.
func startInCgroupOf(t *testing.T, sandboxID string) *testnode.Process {
	stray := testnode.StartProcess(t, "stray", exec.Command("sleep", "86400"))
	t.Cleanup(func() { stray.Kill(t) })
	for _, dir := range cgroupsWithIDs() {
		if strings.Contains(dir, sandboxID) {
			testnode.WriteFile(t, dir+"/cgroup.procs", fmt.Sprint(stray.PID()))
		}
	}
	return stray
}

func TestKillsWhileEditsAreWritten(t *testing.T) {
	r, _, step := holderRig(t)
	host := newPod(t, testnode.Idle).onHostNetwork()
	sandboxID := host.run(t).sandboxID
	hold := func(t *testing.T, set func(*testing.T, *rig) trap, call func(context.Context) error) trap {
		held := set(t, r)
		go func() { _ = call(t.Context()) }()
		held.await(t)
		return held
	}
	for name, set := range map[string]func(*testing.T, *rig) trap{
		"after Docker's create": atRequest(dockertest.ContainerCreate, dockertest.HoldReply),
		"amid the first edits":  atOpen(1, `/edits\.json`),
	} {
		step(name, func(t *testing.T) {
			p := host.sibling()
			r.crashIn(t, hold(t, set, func(ctx context.Context) error { return errorOf(p.create(ctx, sandboxID, 0)) }))
			_, left, err := list(t.Context(), p.container.GetLabels())
			if err != nil || len(left) != 1 {
				t.Fatalf("want the one container that Docker made: %v, %v", left, err)
			}
			id := left[0].GetId()
			for _, err := range []error{startContainer(t.Context(), id), r.docker.ContainerStart(t.Context(), id, container.StartOptions{})} {
				testnode.Contains(t, "the answer to a start without edits", fmt.Sprint(err), "no usable edits")
			}
			id, err = p.create(t.Context(), sandboxID, 1)
			testnode.Must(t, errors.Join(err, startContainer(t.Context(), id), removePods(t.Context(), p.container.GetLabels())))
		})
	}

	// Docker refuses so small a limit, so it reaches the kernel only through the edits.
	const small = 5 << 20
	for name, c := range map[string]struct {
		set      func(*testing.T, *rig) trap
		inKernel bool
	}{
		"amid an update's edits": {atOpen(1, `/edits\.json\.next`), false},
		"before Docker's update": {atRequest(dockertest.ContainerUpdate, dockertest.Hang), false},
		"after Docker's update":  {atRequest(dockertest.ContainerUpdate, dockertest.HoldReply), true},
	} {
		step(name, func(t *testing.T) {
			p := host.sibling()
			p.container.Linux.Resources.MemoryLimitInBytes = 64 << 20
			id, err := p.create(t.Context(), sandboxID, 0)
			testnode.Must(t, errors.Join(err, startContainer(t.Context(), id)))
			update := func(ctx context.Context) error {
				return errorOf(node.Runtime.UpdateContainerResources(ctx, &runtimeapi.UpdateContainerResourcesRequest{
					ContainerId: id, Linux: &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: small},
				}))
			}
			reported := func() int64 { return containerStatus(t, id).GetResources().GetLinux().GetMemoryLimitInBytes() }
			held := hold(t, c.set, update)
			testnode.Equal(t, "whether the kernel has the limit", memoryLimit(t, id) == fmt.Sprint(small), c.inKernel)
			r.crashIn(t, held)
			// The status makes the kubelet ask again.
			testnode.Equal(t, "the limit in the status", reported(), 64<<20)
			testnode.Must(t, update(t.Context()))
			testnode.Equal(t, "the limits in the status and the kernel", fmt.Sprint(reported(), " ", memoryLimit(t, id)), fmt.Sprint(small, " ", small))
			testnode.Must(t, removeContainer(t.Context(), id))
		})
	}
}

func memoryLimit(t *testing.T, id string) string {
	for _, dir := range cgroupsWithIDs() {
		for _, name := range []string{"/memory.max", "/memory.limit_in_bytes"} {
			if limit, err := os.ReadFile(dir + name); err == nil && strings.Contains(dir, id) {
				return strings.TrimSpace(string(limit))
			}
		}
	}
	t.Fatalf("container %s has no memory cgroup", id)
	return ""
}

func TestKillsDuringTheTrial(t *testing.T) {
	r, bystander, step := holderRig(t)
	restart := func(t *testing.T, s holderStep) (trap, int) {
		node.Shim.Stop(t)
		connecting := r.Inject(dockertest.Fault{Route: dockertest.Info, Do: dockertest.Hang})
		node.Shim.Launch(t, r.flags...)
		held, pid, _ := s.reach(t, r, bystander.sandboxID, func(context.Context) error { connecting.Lift(); return nil })
		return held, pid
	}
	// One mishap must not cost the node a feature.
	wantAllFeatures := func(t *testing.T) {
		p := newPod(t, testnode.Idle).withOwnUsers()
		testnode.Must(t, errors.Join(errorOf(p.runSandbox(t.Context(), 0)), p.remove(t.Context())))
	}
	beforeStart := holderStep{"before its container's start", atRequest(dockertest.ContainerStart, dockertest.Hang), wholeHolder}
	for _, s := range []holderStep{
		{"after its holder's spawn", atOpen(2, writesHolder), "record process"},
		{"after its container's create", atRequest(dockertest.ContainerCreate, dockertest.HoldReply), wholeHolder},
		beforeStart,
		{"while its container runs", atRequest(dockertest.ContainerStart, dockertest.HoldReply), wholeHolder},
		{"after its container's removal", atRequest(dockertest.ContainerRemove, dockertest.HoldReply), wholeHolder},
	} {
		step("dockshim "+s.name, func(t *testing.T) {
			held, _ := restart(t, s)
			r.crashIn(t, held)
			wantAllFeatures(t)
		})
	}
	step("the holder "+beforeStart.name, func(t *testing.T) {
		held, pid := restart(t, beforeStart)
		killHolder(t, pid)
		held.lift()
		awaitTrial(t)
		wantAllFeatures(t)
	})
}
