//go:build integration

package integration

import (
	"os"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

// restartBehind starts dockshim as after a crash, with the faults between it and Docker, and doesn't wait until it is ready.
func restartBehind(t *testing.T, faults ...dockertest.Fault) (lift func()) {
	t.Helper()
	dir, err := os.MkdirTemp("", "proxy")
	testnode.Must(t, err)
	proxy := dockertest.NewProxy(t, &dockertest.Injector{}, dir, testnode.DockerSocket)
	for _, fault := range faults {
		proxy.Inject(fault)
	}
	t.Cleanup(func() { node.Shim.Restart(t) })
	node.Shim.Stop(t)
	testnode.Must(t, os.RemoveAll("/var/lib/dockshim/cache"))
	node.Shim.Launch(t, "--docker-endpoint="+proxy.Endpoint())
	return proxy.Reset
}

func TestOnlyImageListsFailWithDockersImageList(t *testing.T) {
	const spare = "gcr.io/k8s-staging-cri-tools/test-image-3:latest"
	for _, action := range []dockertest.Action{dockertest.Fail, dockertest.Hang} {
		t.Run(string(action), func(t *testing.T) {
			old := node.NewPod(t)
			node.Pull(t, spare)
			lift := restartBehind(t, dockertest.Fault{Route: dockertest.ImageList, Do: action})
			defer lift()
			testnode.Within(t, 30*time.Second, node.Ready)

			testnode.Equal(t, "the old pod", old.Status(t).GetState(), runtimeapi.PodSandboxState_SANDBOX_READY)
			testnode.Equal(t, "a new pod's output", node.NewPod(t).Run(t, "app", "echo hello").Output(t), "hello")
			testnode.Must(t, errorOf(node.Images.ImageFsInfo(t.Context(), &runtimeapi.ImageFsInfoRequest{})))
			testnode.Must(t, errorOf(node.Images.RemoveImage(t.Context(), &runtimeapi.RemoveImageRequest{Image: &runtimeapi.ImageSpec{Image: spare}})))
			testnode.Equal(t, "the removed image", node.Image(t, spare), nil)
			if action == dockertest.Fail && errorOf(node.Images.ListImages(t.Context(), &runtimeapi.ListImagesRequest{})) == nil {
				t.Error("the images were listed, which can only have been a guess")
			}
			lift()
			testnode.Contains(t, "the images", testnode.Crictl(t, "images"), "busybox")
		})
	}
}

func TestASlowInspectAtConnectionMisplacesNothing(t *testing.T) {
	const parent = "/kubepods/slow"
	node.Shim.Use(t, "--pod-holder=pause") // Docker is asked about no other holder.
	config := testnode.PodConfig(t)
	config.Linux.CgroupParent = parent
	ours, err := node.TryRunPod(t, config, tracedRuntime)
	testnode.Must(t, err)
	node.Pull(t, testnode.Pause)
	node.Pull(t, testnode.Busybox)
	node.Shim.Stop(t)
	theirs := runLegacyPod(t, 18086)

	lift := restartBehind(t,
		dockertest.Fault{Route: dockertest.ContainerInspect, ID: ours.ID, Do: dockertest.Hang},
		dockertest.Fault{Route: dockertest.ContainerInspect, ID: theirs.ID, Do: dockertest.Hang})
	testnode.Eventually(t, node.Ready)
	defer time.AfterFunc(3*time.Second, lift).Stop() // It has waited two seconds already.
	testnode.Equal(t, "cri-dockerd's pod in the list", theirs.listed(t).GetState(), runtimeapi.PodSandboxState_SANDBOX_READY)
	address := make(chan string)
	go func() {
		reply, _ := node.Runtime.PodSandboxStatus(t.Context(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: theirs.ID})
		address <- reply.GetStatus().GetNetwork().GetIp()
	}()
	c := ours.Run(t, "app", testnode.Idle)
	testnode.Equal(t, "the address of cri-dockerd's pod", <-address, theirs.ip)
	testnode.Equal(t, "the cgroup", cgroupOfProcess(t, c.PID(t), "memory"), parent+"/"+c.ID)
	testnode.Contains(t, "what the pod's runtime ran", testnode.ReadFile(t, runtimeTrace), "start "+c.ID)
}

func TestAnImportThatFailsIsTriedAgain(t *testing.T) {
	const netns = "/var/run/netns/dockshim-"
	var unpinned, unattached *legacyPod
	beforeTakeover(t, func() {
		unpinned = runLegacyPod(t, 18087)
		testnode.Must(t, os.MkdirAll(netns+unpinned.ID, 0o755)) // A folder is in the way of the pin.
		unattached = runLegacySandbox(t, "web", 18088)
		unattached.attach(t, []byte(testnode.CNIConfig), unattached.cacheEntry(t, "retired")) // Not in CNI's cache,
		testnode.Must(t, os.Remove(testnode.CNIConfigFile))                                   // and with no config.
		t.Cleanup(func() { testnode.WriteFile(t, testnode.CNIConfigFile, testnode.CNIConfig) })
	})
	wantReady := func() {
		for _, pod := range []*legacyPod{unpinned, unattached} {
			testnode.Equal(t, "the state", pod.listed(t).GetState(), runtimeapi.PodSandboxState_SANDBOX_READY)
			testnode.Equal(t, "the address", pod.IP(t), pod.ip)
		}
	}
	wantReady()
	node.Shim.Restart(t)
	wantReady()

	testnode.Must(t, os.Remove(netns+unpinned.ID))
	testnode.WriteFile(t, testnode.CNIConfigFile, testnode.CNIConfig)
	testnode.Eventually(t, func() error {
		return testnode.Is("whether the namespace is pinned", strings.Contains(testnode.ReadFile(t, "/proc/self/mountinfo"), unpinned.ID+" "), true)
	})
	wantReady()
	for _, pod := range []*legacyPod{unpinned, unattached} {
		pod.Remove(t)
		pod.wantGone(t)
	}
}

func TestAContainerNamedPODRuns(t *testing.T) {
	t.Parallel()
	pod := node.NewPod(t)
	testnode.Equal(t, "the output", pod.Run(t, "POD", "echo hello").Output(t), "hello")
	testnode.Equal(t, "the pod", pod.Status(t).GetState(), runtimeapi.PodSandboxState_SANDBOX_READY)
}
