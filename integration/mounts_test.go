//go:build integration

package integration

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestHostPathMounts(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	testnode.WriteFile(t, dir+"/real:with,punctuation/file", "through the link")
	testnode.Must(t, os.Symlink("real:with,punctuation", dir+"/link"))
	testnode.WriteFile(t, dir+"/hosts", "192.0.2.1 from-the-kubelet")

	config := testnode.ContainerConfig("app", "cat /linked/file; echo; cat /etc/hosts; echo; cat /host"+dir+"/hosts; echo new >/missing/file")
	config.Mounts = []*runtimeapi.Mount{
		{HostPath: dir + "/link", ContainerPath: "/linked", Readonly: true},
		{HostPath: dir + "/not/there", ContainerPath: "/missing", SelinuxRelabel: true},
		{HostPath: dir + "/hosts", ContainerPath: "/etc/hosts"},
		// It holds Docker's own folder, for which Docker refuses private propagation.
		{HostPath: "/", ContainerPath: "/host", Readonly: true},
	}
	container := node.NewPod(t).Start(t, config)
	testnode.Equal(t, "what it read", container.Output(t), "through the link\n192.0.2.1 from-the-kubelet\n192.0.2.1 from-the-kubelet")
	testnode.Equal(t, "what it wrote", testnode.ReadFile(t, dir+"/not/there/file"), "new\n")
	if got := container.Status(t).GetMounts(); !proto.Equal(&runtimeapi.ContainerConfig{Mounts: got}, &runtimeapi.ContainerConfig{Mounts: config.GetMounts()}) {
		t.Errorf("mounts in the status: got %v, want %v", got, config.GetMounts())
	}
}

func TestReadOnlyReachesSubmountsOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	sub := filepath.Join(dir, "sub")
	testnode.Must(t, os.Mkdir(sub, 0o755))
	testnode.Must(t, syscall.Mount("tmpfs", sub, "tmpfs", 0, ""))
	t.Cleanup(func() { testnode.Must(t, syscall.Unmount(sub, syscall.MNT_DETACH)) })

	pod := node.NewPod(t)
	const script = "echo writable:; for d in /m /m/sub; do touch $d/file 2>/dev/null && echo $d; done"
	config := testnode.ContainerConfig("plain", script)
	config.Mounts = []*runtimeapi.Mount{{HostPath: dir, ContainerPath: "/m", Readonly: true}}
	testnode.Equal(t, "plain", pod.Start(t, config).Output(t), "writable:\n/m/sub")

	config = testnode.ContainerConfig("recursive", script)
	config.Mounts = []*runtimeapi.Mount{{HostPath: dir, ContainerPath: "/m", Readonly: true, RecursiveReadOnly: true}}
	if node.Dockerd.HasAPI(t, "1.44") || !testnode.UsesPlain() {
		testnode.Equal(t, "recursive", pod.Start(t, config).Output(t), "writable:")
	} else {
		_, err := pod.TryCreate(t, config)
		wantRefusal(t, err, "recursive_read_only")
	}
}

func TestImageVolumes(t *testing.T) {
	t.Parallel()
	pod := node.NewPod(t)
	id := node.Pull(t, testnode.Nginx)
	volume := func(name, subPath string) *runtimeapi.ContainerConfig {
		config := testnode.ContainerConfig(name, "ls /volume; touch /volume/file 2>/dev/null || echo read-only")
		config.Mounts = []*runtimeapi.Mount{{ContainerPath: "/volume", Readonly: true, Image: &runtimeapi.ImageSpec{Image: id}, ImageSubPath: subPath}}
		return config
	}
	if !node.Dockerd.HasAPI(t, "1.48") && testnode.UsesPlain() {
		_, err := pod.TryCreate(t, volume("app", ""))
		wantRefusal(t, err, "image")
		return
	}
	container := pod.Start(t, volume("app", "etc/nginx"))
	testnode.Equal(t, "the volume", container.Output(t), "nginx.conf\nread-only")
	testnode.Equal(t, "image_ref in the status", container.Status(t).GetMounts()[0].GetImage().GetImageRef(), id)

	for _, subPath := range []string{"no/such/folder", "../.."} {
		_, err := pod.TryCreate(t, volume("refused", subPath))
		wantRefusal(t, err, "image_sub_path")
	}
	testnode.Equal(t, "containers in Docker", len(inDocker(t, pod.Config)), 1+pausesPerPod())
}
