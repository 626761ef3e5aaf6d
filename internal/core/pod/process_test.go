package pod_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/core/coretest"
	pb "github.com/dockshim/dockshim/proto"
)

func wantEnded(r *coretest.Rig, pid int) {
	r.Helper()
	r.Eventually(func() error {
		if _, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", pid)); err == nil {
			return fmt.Errorf("process %d still runs", pid)
		}
		return nil
	})
}

func wantNothingLeft(r *coretest.Rig) {
	r.Helper()
	records, _ := filepath.Glob(r.Dir + "/holders/*")
	if pods := r.Pods.All(); len(pods) > 0 || len(records) > 0 || r.Kernel.Made() > 0 {
		r.Errorf("left behind: the pods %v, the records %v, and %d cgroups and mounts", pods, records, r.Kernel.Made())
	}
}

func TestAHolderProcessOutlivesDockshimAndEndsWithItsPod(t *testing.T) {
	r := coretest.New(t, coretest.Passed)
	id := r.RunPod(0)
	pid := r.Pods.Get(id).Holder.Pid
	r.Crash()
	if p := r.Pods.Get(id); !p.Ready() || !p.HasProcess() || p.Holder.Pid != pid || p.Holder.Cgroup != coretest.Parent+"/"+id {
		t.Fatalf("after a restart the pod is %+v, with the holder %+v", p, p.Holder)
	}
	if inDocker := r.Engine.Containers(); len(inDocker) > 0 {
		t.Errorf("Docker has %+v", inDocker)
	}
	r.Must(r.Pods.Stop(t.Context(), id, r.Containers))
	wantEnded(r, pid)
	if p := r.Pods.Get(id); p == nil || p.Ready() {
		t.Errorf("once stopped, the pod is %+v", p)
	}
	r.Must(r.Pods.Remove(t.Context(), id, r.Containers))
	wantNothingLeft(r)
}

func TestAPodWhoseHolderIsKilledIsNotReady(t *testing.T) {
	for _, whileDown := range []bool{false, true} {
		r := coretest.New(t, coretest.Passed)
		id := r.RunPod(0)
		if whileDown {
			r.Stop()
		}
		pid := r.Pods.Get(id).Holder.Pid
		r.Must(unix.Kill(pid, unix.SIGKILL))
		wantEnded(r, pid)
		if whileDown {
			r.Restart()
		}
		r.Eventually(func() error {
			if _, err := r.Containers.Create(t.Context(), r.Request(id, "app")); !errdefs.IsFailedPrecondition(err) {
				return fmt.Errorf("a new container got %w, want a refusal", err)
			}
			return nil
		})
		r.Must(r.Pods.Remove(t.Context(), id, r.Containers))
		wantNothingLeft(r)
	}
}

func TestAHolderThatFailsAtAnyStepLeavesNothing(t *testing.T) {
	for _, failing := range []string{"spawn", "mount", "enter", "look"} {
		r := coretest.New(t, coretest.Passed)
		r.Kernel.Before = func(step string) error {
			if step == failing {
				return errors.New("injected")
			}
			return nil
		}
		if _, err := r.Pods.Run(t.Context(), coretest.PodRequest(0), r.Containers); err == nil {
			t.Errorf("the pod ran although the step %q failed", failing)
		}
		wantNothingLeft(r)
	}
}

func TestAHolderWhoseRecordIsLostIsStillEnded(t *testing.T) {
	r := coretest.New(t, coretest.Passed)
	id := r.RunPod(0)
	pid := r.Pods.Get(id).Holder.Pid
	r.Stop()
	r.Must(os.WriteFile(filepath.Join(r.Dir, "holders", id), []byte("torn"), 0o600))
	r.Restart()
	if r.Pods.Get(id).Ready() {
		t.Error("the pod is ready, although nothing tells which process holds it")
	}
	r.Must(r.Pods.Remove(t.Context(), id, r.Containers))
	wantEnded(r, pid)
	wantNothingLeft(r)
}

func TestAPodKeepsItsLauncherWhateverLaterTrialsFind(t *testing.T) {
	r := coretest.New(t, coretest.Passed)
	launchers := map[string]pb.Launcher{r.RunPod(0): pb.Launcher_MONITORED}
	r.Trial = coretest.Failed
	launchers[r.RunPod(1)] = pb.Launcher_PLAIN
	for i, trial := range []*pb.TrialResult{coretest.Failed, coretest.Passed} {
		r.Trial = trial
		r.Crash()
		for podID, want := range launchers {
			stored, made := r.Pods.Get(podID).Record.GetPlacement(), r.Container(r.Create(podID, fmt.Sprint("app-", i))).Record
			if stored.GetLauncher() != want || made.GetLauncher() != want {
				t.Errorf("the pod has %v and its container %v, want %v", stored.GetLauncher(), made.GetLauncher(), want)
			}
		}
	}
}

func TestAPodFromBeforeLaunchersWereStoredStaysWrapped(t *testing.T) {
	r := coretest.New(t, coretest.Passed)
	id := r.RunPod(0)
	r.Pods.Amend(id, func(record *pb.SandboxRecord) { record.Placement.Launcher = 0 }) // As release fa87c66 wrote it.
	r.Crash()
	if edits := r.StoredEdits(r.Create(id, "app")); edits.PodID != id {
		t.Errorf("its container has the edits %+v", edits)
	}
}
