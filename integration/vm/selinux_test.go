//go:build integration

package vm

import (
	"os/exec"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const level = "s0:c11,c22"

func labelledPod(t *testing.T) *runtimeapi.PodSandboxConfig {
	config := testnode.PodConfig(t)
	config.Linux.SecurityContext.SelinuxOptions = &runtimeapi.SELinuxOption{Level: level}
	return config
}

// typeAndLevel leaves out the user and the role, which are the policy's to choose.
func typeAndLevel(t *testing.T, command string) string {
	return sh(t, command+" | tr -d '\\0' | cut -d: -f3-")
}

func labelOfFile(t *testing.T, path string) string { return typeAndLevel(t, "stat -c %C "+path) }

func labelOfProcess(t *testing.T, pid string) string {
	return typeAndLevel(t, "cat /proc/"+pid+"/attr/current")
}

func awaitLog(t *testing.T, c *testnode.Container, text string) {
	t.Helper()
	testnode.Eventually(t, func() error { return testnode.Is("its log", sh(t, "cut -d' ' -f4- "+c.LogPath), text) })
}

// wantConfinement waits until no check of doctor's fails, since dockshim mends the firewall only a moment after Docker restarts.
func wantConfinement(t *testing.T, words ...string) {
	t.Helper()
	testnode.Eventually(t, func() error {
		_, err := testnode.Output(exec.Command("bash", "-o", "pipefail", "-c", "dockshim doctor >&2"))
		if err != nil {
			t.Log(err)
		}
		return err
	})
	testnode.Contains(t, "doctor's finding", sh(t, "dockshim doctor | grep confinement"), words...)
}

// showDenials prints what the policy forbade, since the failure itself says only "permission denied".
func showDenials(t *testing.T) {
	t.Log(sh(t, `grep -a permissive=0 /var/log/audit/audit.log | sed -E 's/.*denied +//; s/(pid|ino|dev)=[^ ]+ //g; s/[0-9a-f]{64}|:c[0-9,c]+//g' | sort | uniq -c | sort -rn | head -n 30`))
}

// prepareForSELinux has the kubelet confined, as the one of Kubernetes' packages is, and takes the manual's step for that.
func prepareForSELinux(t *testing.T) {
	sh(t, "chcon -t kubelet_exec_t "+tools+"/kubernetes/bin/kubelet; cp dockshim.cil /root; semodule -i /root/dockshim.cil; restorecon "+testnode.Socket)
	// The policy lets Docker mount only what is labelled for containers, as the kubelet's volumes are.
	sh(t, "mkdir /var/lib/volumes; chcon -t container_var_lib_t /var/lib/volumes")
	t.Setenv("TMPDIR", "/var/lib/volumes")
}

// testWithoutDockersSELinux is a node as it comes: the policy confines Docker, which confines no container.
func testWithoutDockersSELinux(t *testing.T) {
	want(t, "SELinux", sh(t, "getenforce"), "Enforcing")
	want(t, "dockerd's label", labelOfProcess(t, mainPID(t, "docker")), "dockerd_t:s0")
	testnode.Eventually(t, cri.Ready)
	want(t, "the kind of holder", status(t).GetHolder().GetKind(), "process")
	cilium := testnode.ContainerConfig("agent", "touch /dev/shm/file; cat /etc/hostname; "+testnode.Idle)
	cilium.Linux.SecurityContext.SelinuxOptions = &runtimeapi.SELinuxOption{Type: "spc_t", Level: "s0"}
	pod := cri.RunPod(t, labelledPod(t))
	agent := pod.Start(t, cilium)
	awaitLog(t, agent, pod.Config.GetHostname())
	want(t, "a command", agent.Exec(t, "ls /dev/shm"), "file")
	testnode.Eventually(t, testnode.RecordsMatchDocker)
	wantConfinement(t, "WARN", "Docker doesn't use it")

	// A relabelling of the disk gives back the labels that the policy has for unknown files.
	sh(t, "systemctl stop dockshim; restorecon -RF /var/lib/dockshim")
	testnode.Eventually(t, cri.Ready)
	want(t, "a container after a relabelling", pod.Run(t, "later", testnode.Idle).Exec(t, "cat /etc/hostname"), pod.Config.GetHostname())
	want(t, "one in a new pod", cri.NewPod(t).Run(t, "app", testnode.Idle).Exec(t, "echo ran"), "ran")
}

// testTurningDockersSELinuxOn leaves the containerd image store, which gives no label to a container's root.
func testTurningDockersSELinuxOn(t *testing.T) {
	testnode.WriteFile(t, "/etc/docker/daemon.json", `{"selinux-enabled": true}`)
	sh(t, "systemctl restart docker")
	testnode.Eventually(t, cri.Ready)
	if testnode.Setup(*docker) == testnode.Containerd {
		wantConfinement(t, "WARN", "image store")
		cri.Pull(t, testnode.Busybox)
		testnode.Contains(t, "Docker's own container", sh(t, "docker run --rm --network=none "+testnode.Busybox+" true 2>&1 || true"), "permission denied")
		useImageStore(t, testnode.Overlay2)
		testnode.Eventually(t, cri.Ready)
	}
	wantConfinement(t, "OK")
}

func testLabels(t *testing.T) {
	relabelled, plain := t.TempDir(), t.TempDir()
	before := labelOfFile(t, plain)
	config := testnode.ContainerConfig("app", testnode.Idle)
	config.Linux.SecurityContext.SelinuxOptions = &runtimeapi.SELinuxOption{Level: level}
	config.Mounts = []*runtimeapi.Mount{
		{HostPath: relabelled, ContainerPath: "/relabelled", SelinuxRelabel: true}, {HostPath: plain, ContainerPath: "/plain"},
	}
	pid := cri.RunPod(t, labelledPod(t)).Start(t, config).PID(t)
	want(t, "the process's label", labelOfProcess(t, pid), "container_t:"+level)
	want(t, "the relabelled mount's", labelOfFile(t, relabelled), "container_file_t:"+level)
	want(t, "the plain mount's", labelOfFile(t, plain), before)
	for _, file := range []string{"hostname", "hosts", "resolv.conf"} {
		want(t, "the label of "+file, labelOfFile(t, "/proc/"+pid+"/root/etc/"+file), "container_file_t:s0")
	}

	// A privileged sidecar must not lock the pod's other containers out of a volume.
	sharing, volume := testnode.PodConfig(t), t.TempDir()
	sharing.Linux.SecurityContext.Privileged = true
	sidecar := testnode.ContainerConfig("sidecar", "true")
	sidecar.Linux.SecurityContext.Privileged = true
	sidecar.Mounts = []*runtimeapi.Mount{{HostPath: volume, ContainerPath: "/volume", SelinuxRelabel: true}}
	pod := cri.RunPod(t, sharing)
	pod.Create(t, sidecar)
	want(t, "the volume's label", labelOfFile(t, volume), typeAndLevel(t, "docker inspect --format '{{.MountLabel}}' "+pod.ID))
}

// testPodsAreKeptApart has pods without labels from the kubelet, so Docker picks a level for each.
func testPodsAreKeptApart(t *testing.T) {
	volume, home := t.TempDir(), t.TempDir()
	sh(t, "echo private >"+home+"/diary; chcon -t user_home_t "+home+"/diary")
	start := func(pod *testnode.Pod, name string, relabel bool) *testnode.Container {
		config := testnode.ContainerConfig(name, "echo started; "+testnode.Idle)
		config.Mounts = []*runtimeapi.Mount{{HostPath: volume, ContainerPath: "/volume", SelinuxRelabel: relabel}, {HostPath: home, ContainerPath: "/node"}}
		return pod.Start(t, config)
	}
	ours, theirs := cri.NewPod(t), cri.NewPod(t)
	owner, sibling, stranger := start(ours, "owner", true), start(ours, "sibling", false), start(theirs, "stranger", false)
	awaitLog(t, owner, "started")
	owner.Exec(t, "echo ours | tee /volume/secret /dev/shm/secret; httpd -h /var/www")
	want(t, "the pod's page", pageOf(t, ours.IP(t)), "hello")
	want(t, "what its sibling reads", sibling.Exec(t, "cat /volume/secret /dev/shm/secret /etc/hostname"), "ours\nours\n"+ours.Config.GetHostname())

	tryBoth := func(file string) string { return "cat " + file + " 2>&1; (echo >>" + file + ") 2>&1; true" }
	denied := func(file string) string {
		return "cat: can't open '" + file + "': Permission denied\nsh: can't create " + file + ": Permission denied"
	}
	want(t, "what another pod's root gets", stranger.Exec(t, tryBoth("/volume/secret")), denied("/volume/secret"))
	want(t, "what a pod's root gets of a user's file", owner.Exec(t, tryBoth("/node/diary")), denied("/node/diary"))
	sh(t, "setenforce 0")
	defer sh(t, "setenforce 1")
	want(t, "what it gets without SELinux", stranger.Exec(t, "cat /volume/secret"), "ours")
}
