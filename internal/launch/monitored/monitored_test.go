package monitored_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/core/coretest"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
	pb "github.com/dockshim/dockshim/proto"
)

const (
	smallMemory = "linux{resources{memory_limit_in_bytes:4000000}}"
	ambient     = `linux{security_context{capabilities{add_ambient_capabilities:"KILL"}}}`
	noExec      = `mounts{container_path:"/data" host_path:"/" mount_options:"noexec"}`
	recursive   = `mounts{container_path:"/data" host_path:"/" readonly:true recursive_read_only:true}`
)

func TestDockerIsToldOfTheWrapperAndTheWrapperOfTheRest(t *testing.T) {
	r := coretest.New(t, coretest.Passed)
	podID := r.RunPod(0)
	id := r.Create(podID, "app", smallMemory, noExec)
	inDocker, _ := r.Engine.Container(id)
	if host := inDocker.HostConfig; host.Runtime != wrapper.ShimRuntime || host.Sysctls[oci.Guard] == "" || host.Memory != 6<<20 {
		t.Errorf("Docker has the runtime %q, the sysctls %v and the limit %d", host.Runtime, host.Sysctls, host.Memory)
	}
	edits := r.StoredEdits(id)
	if fmt.Sprint(edits.Runtime, edits.Join, edits.Mounts["/data"].Options, edits.Limits.Memory) != "[runc] [ipc] [rw noexec] 4000000" ||
		edits.PodID != podID || edits.HolderPID != r.Pods.Get(podID).Holder.Pid {
		t.Errorf("the edits are %+v", edits)
	}
}

func TestWhatNeedsEditsIsRefusedWithoutThem(t *testing.T) {
	r := coretest.New(t, coretest.Passed)
	wrapped := r.RunPod(0)
	r.Trial = &pb.TrialResult{DockerRuntime: wrapper.ShimRuntime}
	onOldKernel := r.RunPod(1)
	r.Trial = coretest.Failed
	plain := r.RunPod(2)
	for _, c := range []struct{ podID, asked, field string }{
		{plain, smallMemory, "memory_limit_in_bytes"}, {plain, ambient, "add_ambient_capabilities"}, {plain, noExec, "mounts[0].mount_options"},
		{plain, recursive, "mounts[0].recursive_read_only"}, {onOldKernel, recursive, "mounts[0].recursive_read_only"},
	} {
		r.Must(r.Containers.Remove(t.Context(), r.Create(wrapped, "app", c.asked)))
		if _, err := r.Containers.Create(t.Context(), r.Request(c.podID, "app", c.asked)); !strings.Contains(fmt.Sprint(err), c.field+":") {
			t.Errorf("%s: got %v, want a refusal of %s", c.asked, err, c.field)
		}
	}
}

func TestAContainerWithoutItsEditsNeverReachesDocker(t *testing.T) {
	r := coretest.New(t, coretest.Passed)
	id := r.Create(r.RunPod(0), "app")
	r.Must(errors.Join(os.RemoveAll(string(r.Edits)), os.RemoveAll(r.Dir+"/edits")))
	if err := r.Containers.Start(t.Context(), id); err == nil || r.Engine.Count(dockertest.ContainerStart) > 0 {
		t.Errorf("the start gave %v, after %d requests", err, r.Engine.Count(dockertest.ContainerStart))
	}
}

func TestEditsThatWereCleanedAwayComeBackAsTheyLastWere(t *testing.T) {
	r := coretest.New(t, coretest.Passed)
	podID := r.RunPod(0)
	running, created := r.Create(podID, "running"), r.Create(podID, "created")
	r.Must(r.Containers.Start(t.Context(), running))
	r.Must(r.Containers.Update(t.Context(), running, &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 5000000}))
	r.Must(os.RemoveAll(string(r.Edits)))

	r.Must(r.Containers.Start(t.Context(), created))
	r.StoredEdits(created)
	r.Must(r.Monitored.Upkeep(t.Context(), r.Containers.All().Get, true))
	if limits := r.StoredEdits(running).Limits; limits.Memory != 5000000 {
		t.Errorf("the limits are %+v", limits)
	}
}

func TestAStateFolderWithoutRoomStopsNoContainer(t *testing.T) {
	r := coretest.New(t, coretest.Passed)
	r.Must(os.WriteFile(r.Dir+"/edits", nil, 0o600)) // Nothing can be made below a file.
	r.Must(r.Containers.Start(t.Context(), r.Create(r.RunPod(0), "app")))
}

func TestAnUpdateThatDockerRefusesLeavesTheOldLimits(t *testing.T) {
	r := coretest.New(t, coretest.Passed)
	id := r.Create(r.RunPod(0), "app", smallMemory)
	r.Engine.Inject(dockertest.Fault{Route: dockertest.ContainerUpdate, Nth: 1, Do: dockertest.Fail})
	for _, want := range []int64{4000000, 5000000} {
		err := r.Containers.Update(t.Context(), id, &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 5000000})
		if edited, shown := r.StoredEdits(id).Limits.Memory, r.Container(id).Resources.GetMemoryLimitInBytes(); edited != want || shown != want {
			t.Errorf("the edits have %d and the status %d, want %d, after %v", edited, shown, want, err)
		}
	}
}

func TestAStartThatNeverCameToTheWrapperIsReported(t *testing.T) {
	r := coretest.New(t, coretest.Passed)
	id := r.Create(r.RunPod(0), "app")
	r.Engine.Inject(dockertest.Fault{Route: dockertest.ContainerStart, Do: dockertest.Fail})
	for range 2 { // The second time, the wrapper has left its note.
		if err := r.Containers.Start(t.Context(), id); err == nil || r.Unreached.Load() != 1 {
			t.Errorf("the start gave %v, and %d were reported", err, r.Unreached.Load())
		}
		r.Must(os.WriteFile(r.Edits.Folder(id).Path("launch.json"), nil, 0o600))
	}
}

func TestAProbeThatRuncCannotRunGoesToDockerUnlessThatIsAway(t *testing.T) {
	coretest.WithEitherLauncher(t, func(r *coretest.Rig) {
		id := r.Create(r.RunPod(0), "app")
		r.Must(r.Containers.Start(r.Context(), id))
		c, command := r.Container(id), container.Command{Args: []string{"echo", "hello"}, Abort: func(func() int) {}}
		if reply, err := c.ExecSync(r.Context(), command); string(reply.GetStdout()) != "hello\n" {
			r.Errorf("got %v, %v", reply, err)
		}
		r.Engine.Down()
		r.Eventually(func() error {
			if _, outage := r.Containers.List(""); outage == nil {
				return errors.New("there is no outage yet")
			}
			return nil
		})
		if _, err := c.ExecSync(r.Context(), command); !errdefs.IsUnavailable(err) {
			r.Errorf("while Docker is away: got %v", err)
		}
	})
}
