//go:build integration

package integration

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const podRoot = 3 << 16

// mapped is a volume as the kubelet sends it for a pod with hostUsers: false.
func mapped(pod *testnode.Pod, m *runtimeapi.Mount) *runtimeapi.Mount {
	userns := pod.Config.GetLinux().GetSecurityContext().GetNamespaceOptions().GetUsernsOptions()
	m.UidMappings, m.GidMappings = userns.GetUids(), userns.GetGids()
	return m
}

func TestAPodWithItsOwnUsers(t *testing.T) {
	withHolderProcesses(t)
	disk, secrets, foreign := t.TempDir(), t.TempDir(), t.TempDir()
	testnode.Must(t, syscall.Mount("tmpfs", secrets, "tmpfs", 0, "mode=700"))
	t.Cleanup(func() { testnode.Must(t, syscall.Unmount(secrets, syscall.MNT_DETACH)) })
	testnode.Must(t, os.WriteFile(secrets+"/token", []byte("secret"), 0o400))
	testnode.Must(t, os.WriteFile(foreign+"/roots", nil, 0o600))
	testnode.Must(t, os.Chmod(foreign, 0o755))

	pod := node.RunPod(t, testnode.WithOwnUsers(testnode.PodConfig(t), podRoot))
	config := inPod(pod, "app", "echo direct; echo reopened >/dev/stdout; "+testnode.Idle)
	config.Image.Image = testnode.BuildImage(t, "with-owners", "RUN mkdir /data /owned /spare && touch /data/seed && chown 33:34 /owned", "VOLUME /data")
	config.WorkingDir = "/made/by/docker"
	config.Linux.SecurityContext.Seccomp = &runtimeapi.SecurityProfile{}
	config.Linux.SecurityContext.Capabilities = &runtimeapi.Capability{AddCapabilities: []string{"NET_ADMIN", "SYS_TIME"}}
	config.Mounts = []*runtimeapi.Mount{
		mapped(pod, &runtimeapi.Mount{HostPath: disk, ContainerPath: "/disk"}),
		mapped(pod, &runtimeapi.Mount{HostPath: secrets, ContainerPath: "/secrets", Readonly: true}),
		mapped(pod, &runtimeapi.Mount{HostPath: secrets + "/token", ContainerPath: "/etc/token", Readonly: true}),
		mapped(pod, &runtimeapi.Mount{Image: &runtimeapi.ImageSpec{Image: node.Pull(t, testnode.Nginx)}, ContainerPath: "/image", Readonly: true}),
		{HostPath: foreign, ContainerPath: "/foreign"},
	}
	c := pod.Start(t, config)

	testnode.Equal(t, "its uid on the node", testnode.Command(t, "stat", "-c", "%u:%g", "/proc/"+c.PID(t)+"/task"), fmt.Sprint(podRoot, ":", podRoot))
	for script, want := range map[string]string{
		"echo $(id -u) $(cat /proc/self/uid_map /proc/self/gid_map)":                                                        fmt.Sprint("0 0 ", podRoot, " 65536 0 ", podRoot, " 65536"),
		"echo $(stat -c %u:%g / /bin/sh /owned . /data/seed /etc/resolv.conf /dev/shm /disk /secrets/token /foreign/roots)": "0:0 0:0 33:34 0:0 0:0 0:0 0:0 0:0 0:0 65534:65534",
		"touch /new new /bin/sh /data/new /dev/shm/new /disk/new && chown 7 /disk/new && rmdir /spare && echo done":         "done",
		"cat /secrets/token /etc/token; touch /secrets/new 2>&1 | grep -c Read-only":                                        "secretsecret1",
		"cat /foreign/roots 2>&1 | grep -c denied; ls /image/etc/nginx":                                                     "1\nnginx.conf",
		"echo from-exec >/dev/stdout":                        "from-exec",
		"ip link set lo mtu 1400 && ls /sys/class/net/*0 -d": "/sys/class/net/eth0",
		"mknod /null c 1 3 2>&1 | grep -c permitted":         "1",
	} {
		testnode.Equal(t, script, c.Exec(t, script), want)
	}
	testnode.Equal(t, "the owner of a volume's file on the node", testnode.Command(t, "stat", "-c", "%u:%g", disk+"/new"), "7:0")
	testnode.Contains(t, "an exec on a terminal", testnode.Docker(t, "exec", "--tty", "--user=33", c.ID, "sh", "-c", "id -u >$(tty)"), "33")
	testnode.Must(t, resize(t, c, 64<<20))

	user := inPod(pod, "user", "echo $(id -u) $(ls /dev/shm) >/dev/stdout")
	user.Linux.SecurityContext.RunAsUser, user.Linux.SecurityContext.ReadonlyRootfs = &runtimeapi.Int64Value{Value: 1000}, true
	testnode.Equal(t, "a second container's output", pod.Start(t, user).Output(t), "1000 new")
	c.Stop(t, 10)
	testnode.Equal(t, "the log", c.Output(t), "direct\nreopened")
	pod.Remove(t)
	mounts := testnode.ReadFile(t, "/proc/self/mountinfo")
	testnode.Equal(t, "a mount is left", strings.Contains(mounts, c.ID) || strings.Contains(mounts, pod.ID) || strings.Contains(mounts, "/hook/stage/"), false)
}

// With this many layers, Docker names them by relative paths, and their full paths don't fit in a mount's options.
func TestAnImageOfManyLayersInAUserNamespace(t *testing.T) {
	withHolderProcesses(t)
	image := testnode.LayeredImage(t, "many-layers", 100)
	pod := node.RunPod(t, testnode.WithOwnUsers(testnode.PodConfig(t), podRoot))
	config := inPod(pod, "app", "touch /layers/new && echo $(stat -c %u /layers/* | uniq -c) $(ls /volume | wc -l)")
	config.Image.Image = image
	config.Mounts = []*runtimeapi.Mount{{Image: &runtimeapi.ImageSpec{Image: image}, ImageSubPath: "layers", ContainerPath: "/volume", Readonly: true}}
	testnode.Equal(t, "the count of files, their owner, and the count in the volume", pod.Start(t, config).Output(t), "101 0 100")
}

func TestWhatAUserNamespaceCannotHave(t *testing.T) {
	withHolderProcesses(t)
	for _, edit := range []func(*runtimeapi.NamespaceOption){
		func(o *runtimeapi.NamespaceOption) { o.Ipc = runtimeapi.NamespaceMode_NODE },
		func(o *runtimeapi.NamespaceOption) { o.Pid = runtimeapi.NamespaceMode_NODE },
		func(o *runtimeapi.NamespaceOption) { o.UsernsOptions.Uids = slices.Repeat(o.UsernsOptions.Uids, 2) },
		func(o *runtimeapi.NamespaceOption) { o.UsernsOptions.Gids = nil },
	} {
		config := testnode.WithOwnUsers(testnode.PodConfig(t), podRoot)
		edit(config.GetLinux().GetSecurityContext().GetNamespaceOptions())
		_, err := node.TryRunPod(t, config, "")
		wantRefusal(t, err, "userns_options")
	}

	pod := node.RunPod(t, testnode.WithOwnUsers(testnode.PodConfig(t), podRoot))
	escaping := testnode.ContainerConfig("escaping", "true")
	escaping.Linux.SecurityContext.NamespaceOptions.UsernsOptions = &runtimeapi.UserNamespace{Mode: runtimeapi.NamespaceMode_NODE}
	_, err := pod.TryCreate(t, escaping)
	wantRefusal(t, err, "userns_options", "differs")
	testnode.Contains(t, "the mapping of a container that doesn't say", outputOf(t, pod, "silent", "cat /proc/self/uid_map", nil), fmt.Sprint(podRoot))

	// No kernel can id-map /proc. To run with it unmapped would be a guess at what was meant.
	unmappable := inPod(pod, "unmappable", "true")
	unmappable.Mounts = []*runtimeapi.Mount{mapped(pod, &runtimeapi.Mount{HostPath: "/proc/sys", ContainerPath: "/sysctls"})}
	testnode.Contains(t, "the error", fmt.Sprint(pod.Create(t, unmappable).TryStart(t)), "/sysctls", "cannot id-map")
}
