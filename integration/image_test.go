//go:build integration

package integration

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

const standIns = "gcr.io/k8s-staging-cri-tools/"

func listedImage(t *testing.T, id string) *runtimeapi.Image {
	t.Helper()
	list, err := node.Images.ListImages(t.Context(), &runtimeapi.ListImagesRequest{})
	testnode.Must(t, err)
	for _, image := range list.GetImages() {
		if image.GetId() == id {
			return image
		}
	}
	return nil
}

func removeImage(t *testing.T, name string) {
	t.Helper()
	_, err := node.Images.RemoveImage(t.Context(), &runtimeapi.RemoveImageRequest{Image: &runtimeapi.ImageSpec{Image: name}})
	testnode.Must(t, err)
}

func TestImageHasOneIDByTagAndByDigest(t *testing.T) {
	t.Parallel()
	const repository = standIns + "test-image-1"
	id := node.Pull(t, repository)
	image := node.Image(t, repository)
	if image.GetId() != id || image.GetSize() == 0 || len(image.GetRepoDigests()) != 1 || !slices.Equal(image.GetRepoTags(), []string{repository + ":latest"}) {
		t.Fatalf("the status of image %s: %v", id, image)
	}
	digest := image.GetRepoDigests()[0]
	for _, name := range []string{id, strings.TrimPrefix(id, "sha256:")[:13], digest, strings.Replace(digest, "@", ":latest@", 1)} {
		testnode.Equal(t, "the id of "+name, node.Image(t, name).GetId(), id)
	}
	for range 2 {
		removeImage(t, id)
		if node.Image(t, repository) != nil || listedImage(t, id) != nil {
			t.Fatal("the image is still there")
		}
	}

	testnode.Equal(t, "the id from a pull by digest", node.Pull(t, digest), id)
	image = listedImage(t, id)
	if len(image.GetRepoTags()) != 0 || !slices.Equal(image.GetRepoDigests(), []string{digest}) {
		t.Errorf("after a pull by digest: %v", image)
	}
	config := testnode.ContainerConfig("app", "true")
	config.Image.Image = digest
	container := node.NewPod(t).Start(t, config)
	container.Wait(t)
	testnode.Docker(t, "rmi", "--force", id)
	testnode.Equal(t, "a container's image id, with the image gone", container.Status(t).GetImageId(), id)
	testnode.Equal(t, "its image ref", container.Status(t).GetImageRef(), digest)
}

func TestEachOfSimultaneousRemovalsLeavesNoImage(t *testing.T) {
	t.Parallel()
	for range 4 {
		id := node.Pull(t, standIns+"test-image-tags:1")
		var removals sync.WaitGroup
		for range 5 {
			removals.Go(func() {
				image := &runtimeapi.ImageSpec{Image: id}
				_, removeErr := node.Images.RemoveImage(t.Context(), &runtimeapi.RemoveImageRequest{Image: image})
				status, statusErr := node.Images.ImageStatus(t.Context(), &runtimeapi.ImageStatusRequest{Image: image})
				if err := errors.Join(removeErr, statusErr); err != nil || status.GetImage() != nil {
					t.Errorf("after the removal: image {%v}, error %v", status.GetImage(), err)
				}
			})
		}
		removals.Wait()
	}
}

func TestBuiltAndLoadedImagesAreUsableAtOnce(t *testing.T) {
	const tag = "local/app:dev"
	proxy := dockertest.NewProxy(t, new(dockertest.Injector), t.TempDir(), testnode.DockerSocket)
	node.Shim.Use(t, "--docker-endpoint="+proxy.Endpoint())
	pod := node.NewPod(t)
	proxy.DelayEvents(time.Hour)
	check := func(name, id, version string) {
		t.Helper()
		config := testnode.ContainerConfig(name, testnode.Idle)
		config.Image.Image = tag
		testnode.Equal(t, name+": id", node.Image(t, tag).GetId(), id)
		container := pod.Start(t, config)
		testnode.Equal(t, name+": what runs", container.Exec(t, "echo $VERSION"), version)
		testnode.Equal(t, name+": the container's image", container.Status(t).GetImageId(), id)
	}

	first := testnode.BuildImage(t, tag, "ENV VERSION=1")
	check("built", first, "1")
	archive := filepath.Join(t.TempDir(), "image.tar")
	testnode.Docker(t, "save", "--output", archive, tag)
	check("rebuilt", testnode.BuildImage(t, tag, "ENV VERSION=2"), "2")
	testnode.Docker(t, "load", "--input", archive)
	check("loaded", testnode.Docker(t, "image", "inspect", "--format", "{{.Id}}", tag), "1")
}

func TestPauseAndChosenImagesArePinned(t *testing.T) {
	const pause = "registry.k8s.io/pause:3.6"
	node.Shim.Use(t, "--pod-holder=pause", "--pod-infra-container-image="+pause, "--pinned-images=short,docker.io/library/full:1,team/*", "--collect-all-images")
	if node.Image(t, pause) != nil {
		t.Fatal("the pause image is there before any pod")
	}
	node.NewPod(t)
	testnode.BuildImage(t, "short", "ENV NAME=short")
	testnode.BuildImage(t, "full:1", "ENV NAME=full")
	testnode.BuildImage(t, "full:2", "ENV NAME=other")
	testnode.BuildImage(t, "team/app:1", "ENV NAME=team")
	for name, pinned := range map[string]bool{pause: true, "docker.io/library/short:latest": true, "full:1": true, "full:2": false, "team/app:1": true} {
		image := node.Image(t, name)
		testnode.Equal(t, name+" is pinned in its status", image.GetPinned(), pinned)
		testnode.Equal(t, name+" is pinned in the list", listedImage(t, image.GetId()).GetPinned(), pinned)
	}
}

// With the containerd store and a containerd of its own, Docker keeps images outside its data-root.
func TestImageFsInfoNamesTheDiskThatGrows(t *testing.T) {
	const size = 20 << 20
	for _, dir := range []string{"/var/lib/other-docker", "/var/lib/other-containerd"} {
		testnode.Must(t, os.MkdirAll(dir, 0o700))
		testnode.Must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, ""))
		t.Cleanup(func() { testnode.Must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	}
	t.Cleanup(func() { node.Shim.Restart(t) })
	// A root that only containerd can name.
	testnode.WriteFile(t, "/run/other-containerd.toml", "version = 2\nroot = '/var/lib/other-containerd'\ndisabled_plugins = ['io.containerd.grpc.v1.cri']\n")
	node.Dockerd.Containerd = testnode.StartProcess(t, "containerd", node.Setup.Command("containerd", "--config", "/run/other-containerd.toml"))
	node.Dockerd.Containerd.Await(t, func() error { return testnode.Dial("unix", testnode.ContainerdSocket) })
	node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{SeparateContainerd: true, Config: map[string]any{"data-root": "/var/lib/other-docker"}})
	node.Shim.Restart(t)
	usage := func() (mountpoint string, reported, onDisk uint64) {
		info, err := node.Images.ImageFsInfo(t.Context(), &runtimeapi.ImageFsInfoRequest{})
		testnode.Must(t, err)
		if len(info.GetImageFilesystems()) == 0 || len(info.GetContainerFilesystems()) == 0 {
			t.Fatalf("a list is empty: %v", info)
		}
		fs := info.GetImageFilesystems()[0]
		if age := time.Since(time.Unix(0, fs.GetTimestamp())); age < 0 || age > time.Hour || fs.GetUsedBytes() == nil {
			t.Errorf("no usage, or no time in nanoseconds: %v", fs)
		}
		var stat syscall.Statfs_t
		testnode.Must(t, syscall.Statfs(fs.GetFsId().GetMountpoint(), &stat))
		return fs.GetFsId().GetMountpoint(), fs.GetUsedBytes().GetValue(), (stat.Blocks - stat.Bfree) * uint64(stat.Bsize)
	}
	mountpoint, _, before := usage()
	want := "/var/lib/other-docker"
	if node.Setup == testnode.Containerd {
		want = "/var/lib/other-containerd"
	}
	testnode.Contains(t, "the mount point", mountpoint, want)

	dir, noise := t.TempDir(), make([]byte, size)
	_, _ = rand.Read(noise)
	testnode.WriteFile(t, dir+"/root/noise", string(noise))
	testnode.Command(t, "tar", "-C", dir+"/root", "-cf", dir+"/image.tar", ".")
	testnode.Docker(t, "import", dir+"/image.tar", "local/noise:1")
	if _, _, after := usage(); after < before+size {
		t.Errorf("the disk of %s grew from %d to %d bytes, want %d more", mountpoint, before, after, size)
	}
	testnode.Eventually(t, func() error {
		_, reported, _ := usage()
		return testnode.Is("the reported usage covers the image", reported >= size, true)
	})
}
