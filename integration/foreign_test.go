//go:build integration

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/proto"
)

// wrapperNames are those under which this Docker can know the wrapper.
func wrapperNames(t *testing.T) []string {
	if node.Dockerd.HasAPI(t, "1.42") {
		return []string{"dockshim", "io.containerd.dockshim.v1"}
	}
	return []string{"dockshim"}
}

// runForeign starts a container of Docker's own, which exits with 7 when it is stopped.
func runForeign(t *testing.T, runtime string, flags ...string) string {
	t.Helper()
	args := append([]string{"run", "--detach", "--network=none", "--hostname=theirs", "--sysctl=net.ipv4.ip_unprivileged_port_start=777"}, flags...)
	id := testnode.Docker(t, append(args, testnode.Busybox, "sh", "-c", "trap 'exit 7' TERM; touch /dev/ready; sleep 86400 & wait")...)
	t.Cleanup(func() { testnode.Docker(t, "rm", "--force", id) })
	testnode.Equal(t, "its runtime", testnode.Docker(t, "inspect", "--format", "{{.HostConfig.Runtime}}", id), runtime)
	return id
}

func wantForeignToWork(t *testing.T, id string) {
	t.Helper()
	const script = "until [ -e /dev/ready ]; do sleep 0.1; done; echo $(hostname) $(cat /proc/sys/net/ipv4/ip_unprivileged_port_start)"
	testnode.Equal(t, "what an exec sees", testnode.Docker(t, "exec", id, "sh", "-c", script), "theirs 777")
	testnode.Docker(t, "update", "--memory=64m", "--memory-swap=64m", id)
	pid := testnode.Docker(t, "inspect", "--format", "{{.State.Pid}}", id)
	testnode.Equal(t, "its new limit", cgroupValue(t, pid, onCgroupV2("memory.max", "memory.limit_in_bytes")), fmt.Sprint(64<<20))
	testnode.Docker(t, "stop", id)
	testnode.Equal(t, "its exit code", testnode.Docker(t, "wait", id), "7")
}

func TestTheWrapperAsDockersDefaultRuntime(t *testing.T) {
	node.Pull(t, testnode.Busybox)
	for _, name := range wrapperNames(t) {
		t.Run(name, func(t *testing.T) {
			node.Shim.Use(t, "--pod-holder=process")
			reloadRuntimes(t, name, runtimes{"dockshim": {Path: wrapperPath}})
			wantForeignToWork(t, runForeign(t, name))
			testnode.BuildImage(t, "built-through-the-wrapper", "RUN echo "+name+" >/name")

			pod := node.RunPod(t, testnode.WithOwnUsers(testnode.PodConfig(t), podRoot))
			testnode.Equal(t, "a pod has a pause container", hasPause(t, pod), false)
			c := pod.Start(t, inPod(pod, "app", testnode.Idle))
			testnode.Contains(t, "its address and users", c.Exec(t, "ip addr; cat /proc/self/uid_map"), pod.IP(t), fmt.Sprint(podRoot))
			wantDoctor(t, "dockshim", "", "pod holder", proto.Finding_OK, "trial passed")

			unstarted := pod.Create(t, inPod(pod, "unstarted", "true"))
			node.Shim.Stop(t) // It would put the edits back.
			refused := map[string][]string{unstarted.ID: {"start", unstarted.ID}}
			if !node.Dockerd.NamesShims { // A monitor remembers the edits of a container that it runs.
				refused[c.ID] = []string{"exec", c.ID, "true"}
			}
			for id, args := range refused {
				testnode.Must(t, os.Remove(filepath.Join(editsDir, id, "edits.json")))
				output, err := testnode.Output(exec.Command("docker", args...))
				testnode.Contains(t, "docker "+args[0]+" of a pod's container without its edits", fmt.Sprint(output, err), "no usable edits")
			}
			node.Shim.Start(t, "--pod-holder=process")
			pod.Remove(t)

			node.Shim.Use(t, "--pod-holder=pause")
			pod = node.NewPod(t)
			c = pod.Run(t, "app", testnode.Idle)
			testnode.Equal(t, "the next pod has a pause container", hasPause(t, pod), true)
			testnode.Contains(t, "its address", c.Exec(t, "ip addr"), pod.IP(t))
			testnode.Must(t, resize(t, c, 64<<20))
			pod.Remove(t)
		})
	}
}

// applyTmpfiles does what systemd does at a boot with the packages' file.
func applyTmpfiles(t *testing.T) {
	_, link, _ := strings.Cut(testnode.ReadFile(t, "../packaging/dockshim.tmpfiles"), "\nL ")
	fields := strings.Fields(link)
	testnode.Must(t, os.MkdirAll(filepath.Dir(fields[0]), 0o755))
	testnode.Must(t, os.Symlink(strings.Replace(fields[5], "/usr/bin", testnode.Built(), 1), fields[0]))
}

func TestForeignContainersOnTheWrapperComeBackAtABoot(t *testing.T) {
	node.Pull(t, testnode.Busybox)
	node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{Config: map[string]any{"runtimes": runtimes{"dockshim": {Path: wrapperPath}}}})
	for _, name := range wrapperNames(t) {
		t.Run(name, func(t *testing.T) {
			node.Shim.Use(t, "--pod-holder=process")
			id := runForeign(t, name, "--runtime="+name, "--restart=always", "--stop-timeout=1")
			node.Shim.Stop(t)
			node.Dockerd.Stop(t)
			testnode.Must(t, os.RemoveAll(filepath.Dir(wrapperPath)))
			if name == "dockshim" { // A shim needs no link, since it finds runc itself.
				applyTmpfiles(t)
			}
			node.Dockerd.Start(t)
			testnode.Eventually(t, func() error { return errorOf(testnode.Output(exec.Command("docker", "exec", id, "true"))) })
			node.Shim.Start(t, "--pod-holder=process")
			wantForeignToWork(t, id)
		})
	}
}
