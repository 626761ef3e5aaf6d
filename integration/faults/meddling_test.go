//go:build integration

package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

func imageIsListed(id string, want bool) func() error {
	return func() error {
		reply, err := node.Images.ListImages(context.Background(), &runtimeapi.ListImagesRequest{})
		listed := slices.ContainsFunc(reply.GetImages(), func(i *runtimeapi.Image) bool { return i.GetId() == id })
		return errors.Join(err, testnode.Is("image "+id+" is listed", listed, want))
	}
}

func TestMeddling(t *testing.T) {
	r := newRig(t, direct)
	p := newPod(t, testnode.Idle)
	meddle := func(name string, test func(*testing.T, instance)) {
		t.Run(name, func(t *testing.T) {
			testnode.ShowLogOnFailure(t, "dockshim")
			test(t, p.run(t))
			r.check(t)
		})
	}
	shows := func(t *testing.T, check func() error) { t.Helper(); within(t, time.Second, "it shows", check) }

	// What Docker has of a pod.
	inDocker := func(in instance) []string {
		if testnode.UsesPause() {
			return []string{in.containerID, in.sandboxID}
		}
		return []string{in.containerID}
	}
	toAll := func(t *testing.T, in instance, command ...string) {
		testnode.Docker(t, append(command, inDocker(in)...)...)
	}
	// A pod that Docker has lost all of stays ready only if its holder is a process.
	bereft := ready
	if testnode.UsesPause() {
		bereft = unready
	}

	meddle("rename", func(t *testing.T, in instance) {
		for i, id := range inDocker(in) {
			testnode.Docker(t, "rename", id, fmt.Sprint("renamed-", i))
		}
		p.stillIs(t, in)
		r.crash()
		p.stillIs(t, in)
	})
	meddle("pause", func(t *testing.T, in instance) {
		toAll(t, in, "pause")
		p.stillIs(t, in)
		r.crash()
		p.stillIs(t, in)
		toAll(t, in, "unpause")
	})
	meddle("restart", func(t *testing.T, in instance) {
		testnode.Docker(t, "restart", in.containerID)
		shows(t, func() error {
			if status := containerStatus(t, in.containerID); status.GetState() != running || status.GetStartedAt() <= in.startedAt {
				return fmt.Errorf("not the new run: %v", status)
			}
			return nil
		})
	})
	meddle("kill", func(t *testing.T, in instance) {
		testnode.Docker(t, "kill", in.containerID)
		shows(t, containerIs(in.containerID, exited))
		if code := containerStatus(t, in.containerID).GetExitCode(); code != 137 {
			t.Errorf("exit code %d, want 137", code)
		}
	})
	meddle("rm", func(t *testing.T, in instance) {
		testnode.Docker(t, "rm", "-f", in.containerID)
		shows(t, containerIs(in.containerID, exited))
	})
	for _, command := range []string{"kill", "restart", "rm -f"} {
		meddle(command+" of the pause container", func(t *testing.T, in instance) {
			needPause(t)
			testnode.Docker(t, append(strings.Fields(command), in.sandboxID)...)
			shows(t, sandboxIs(in.sandboxID, unready))
			p.run(t)
			testnode.Must(t, errors.Join(containerIs(in.containerID, exited)(), isFree(in.ip)))
		})
	}
	meddle("restart of a pause container on the host's network", func(t *testing.T, _ instance) {
		needPause(t)
		host := newPod(t, testnode.Idle).onHostNetwork()
		in := host.run(t)
		testnode.Docker(t, "restart", in.sandboxID) // Its containers stay in the IPC namespace of the old run.
		shows(t, sandboxIs(in.sandboxID, unready))
		r.crash()
		testnode.Must(t, errors.Join(sandboxIs(in.sandboxID, unready)(), host.remove(t.Context())))
	})
	meddle("rmi", func(t *testing.T, _ instance) {
		id := node.Pull(t, testnode.Nginx)
		testnode.Docker(t, "rmi", testnode.Nginx)
		shows(t, imageIsListed(id, false))
	})
	meddle("system prune", func(t *testing.T, in instance) {
		busybox, pause := node.Pull(t, testnode.Busybox), node.Pull(t, testnode.Pause)
		toAll(t, in, "kill")
		testnode.Docker(t, "system", "prune", "--all", "--force")
		shows(t, func() error {
			return errors.Join(containerIs(in.containerID, exited)(), sandboxIs(in.sandboxID, bereft)(), imageIsListed(busybox, false)(), imageIsListed(pause, false)())
		})
		// The kubelet pulls a container's image. The pause image is for dockshim to fetch again.
		node.Pull(t, testnode.Busybox)
		p.run(t)
		if bereft == unready {
			testnode.Must(t, isFree(in.ip))
		}
	})
	meddle("rm while dockshim is down", func(t *testing.T, in instance) {
		node.Shim.Kill(t)
		toAll(t, in, "rm", "-f")
		r.start()
		testnode.Must(t, errors.Join(containerIs(in.containerID, exited)(), sandboxIs(in.sandboxID, bereft)()))
	})
}

func TestPruneWhileAnImageIsLookedInto(t *testing.T) {
	r := newRig(t, fake)
	p := newPod(t, testnode.Idle).onHostNetwork()
	p.container.Linux.SecurityContext.RunAsUsername = "root"
	reading := r.Inject(dockertest.Fault{Route: dockertest.ContainerArchive, Nth: 1, Do: dockertest.Hang})
	failed := make(chan error)
	go func() { failed <- errorOf(p.sync(t.Context())) }()
	awaitHit(t, reading)
	probe, _ := reading.Struck()
	testnode.Must(t, r.fake.Remove(probe.ID))
	reading.Lift()
	testnode.WantCode(t, <-failed, codes.Aborted)
	// The image must not be remembered as one without users.
	p.run(t)
}

func TestLostEventsHeal(t *testing.T) {
	r := newRig(t, fake)
	lose := func(t *testing.T, promised time.Duration, then func()) {
		killed, removed := newPod(t, testnode.Idle).run(t), newPod(t, testnode.Idle).run(t)
		image := r.fake.AddImage(dockertest.Image{})
		r.check(t)
		r.DropEvents(true)
		defer r.DropEvents(false)
		testnode.Must(t, errors.Join(r.fake.Exit(killed.containerID, 3), r.fake.Remove(removed.sandboxID), r.fake.RemoveImage(image)))
		then()
		within(t, promised, "healed", func() error {
			return errors.Join(containerIs(killed.containerID, exited)(), sandboxIs(removed.sandboxID, unready)(), imageIsListed(image, false)())
		})
	}
	t.Run("the stream ends", func(t *testing.T) { lose(t, time.Second, r.CutEvents) })
	// Waiting for the periodic relist takes too long for the short form; the mirror's own tests cover it.
	if *soak {
		t.Run("the stream stays open", func(t *testing.T) { lose(t, time.Minute, func() {}) })
	}
}

func TestStuckContainer(t *testing.T) {
	t.Run("inspect hangs", func(t *testing.T) {
		r := newRig(t, fake)
		stuck := newPod(t, testnode.Idle).run(t)
		hang := r.Inject(dockertest.Fault{ID: stuck.containerID, Do: dockertest.Hang})
		defer hang.Lift()
		testnode.Must(t, r.fake.Change(stuck.containerID, "oom", func(*dockertest.Container) {}))
		awaitHit(t, hang)
		othersGoOn(t, stuck)
	})
	t.Run("inspect hangs as dockshim starts", func(t *testing.T) {
		r, p := newRig(t, fake), newPod(t, testnode.Idle)
		p.sandbox.Linux.CgroupParent = "/kubepods/stuck"
		stuck := p.run(t)
		hang := r.Inject(dockertest.Fault{ID: stuck.containerID, Do: dockertest.Hang})
		defer hang.Lift()
		pauseHangs := r.Inject(dockertest.Fault{ID: stuck.sandboxID, Do: dockertest.Hang})
		defer pauseHangs.Lift()
		node.Shim.Kill(t)
		testnode.Must(t, os.RemoveAll(r.stateDir+"/cache"))
		node.Shim.Launch(t, r.flags...)
		within(t, 5*time.Second, "ready", node.Ready)
		testnode.Must(t, sandboxIs(stuck.sandboxID, ready)())

		// A container that is made meanwhile waits for the pause, and then joins it.
		joiner, joined := p.sibling(), make(chan string)
		go func() {
			id, _ := joiner.create(t.Context(), stuck.sandboxID, 0)
			joined <- id
		}()
		time.AfterFunc(time.Second, pauseHangs.Lift)
		c, _ := r.fake.Container(<-joined)
		testnode.Equal(t, "the new container's cgroup parent", c.HostConfig.CgroupParent, "/kubepods/stuck")
		othersGoOn(t, stuck)
	})
	t.Run("its containerd shim is stopped", func(t *testing.T) {
		newRig(t, direct)
		stuck := newPod(t, testnode.Idle).run(t)
		shim := testnode.ShimOf(t, stuck.containerID)
		testnode.Must(t, syscall.Kill(shim, syscall.SIGSTOP))
		defer func() { testnode.Must(t, syscall.Kill(shim, syscall.SIGCONT)) }()
		othersGoOn(t, stuck)
	})
}

// othersGoOn piles calls on a stuck container, and shows that reads and another pod don't wait for them.
func othersGoOn(t *testing.T, stuck instance) {
	pending, giveUp := context.WithCancel(t.Context())
	var calls sync.WaitGroup
	defer calls.Wait()
	defer giveUp()
	calls.Go(func() { _ = stopContainer(pending, stuck.containerID) })
	calls.Go(func() { _ = stopSandbox(pending, stuck.sandboxID) })
	calls.Go(func() { _, _ = execSync(pending, stuck.containerID, "true") })

	other := newPod(t, testnode.Idle)
	in := other.run(t)
	testnode.Must(t, errorOf(execSync(t.Context(), in.containerID, "true")))
	ctx, cancel := context.WithTimeout(t.Context(), slack*time.Second)
	defer cancel()
	began := time.Now()
	testnode.Must(t, errors.Join(poll(ctx), node.Ready(), containerIs(stuck.containerID, running)(),
		errorOf(node.Runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: stuck.containerID})),
		errorOf(node.Runtime.ContainerStats(ctx, &runtimeapi.ContainerStatsRequest{ContainerId: stuck.containerID})),
		errorOf(node.Runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: stuck.sandboxID}))))
	t.Logf("all reads together took %v", time.Since(began).Round(time.Millisecond))
	testnode.Must(t, other.remove(t.Context()))
}

// poll makes the calls that the kubelet makes on a timer.
func poll(ctx context.Context) error {
	_, _, err := list(ctx, nil)
	return errors.Join(err,
		errorOf(node.Runtime.Status(ctx, &runtimeapi.StatusRequest{})),
		errorOf(node.Runtime.Version(ctx, &runtimeapi.VersionRequest{})),
		errorOf(node.Runtime.ListContainerStats(ctx, &runtimeapi.ListContainerStatsRequest{})),
		errorOf(node.Runtime.ListPodSandboxStats(ctx, &runtimeapi.ListPodSandboxStatsRequest{})),
		errorOf(node.Images.ListImages(ctx, &runtimeapi.ListImagesRequest{})),
		errorOf(node.Images.ImageFsInfo(ctx, &runtimeapi.ImageFsInfoRequest{})))
}
