//go:build integration

package vm

import (
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func testSELinux(t *testing.T) {
	const level, sharedFile = "s0:c11,c22", "container_file_t:s0"
	labelled := func() *runtimeapi.PodSandboxConfig {
		config := testnode.PodConfig(t)
		config.Linux.SecurityContext.SelinuxOptions = &runtimeapi.SELinuxOption{Level: level}
		return config
	}
	testnode.Eventually(t, cri.Ready)
	// Cilium's options, on a Docker that doesn't use SELinux.
	cilium := testnode.ContainerConfig("agent", "echo running")
	cilium.Linux.SecurityContext.SelinuxOptions = &runtimeapi.SELinuxOption{Type: "spc_t", Level: "s0"}
	unlabelled := cri.RunPod(t, labelled())
	want(t, "the agent's end", unlabelled.Start(t, cilium).Wait(t).GetReason(), "Completed")
	unlabelled.Remove(t)
	sh(t, "dockshim doctor | grep 'WARN.*SELinux'")

	testnode.WriteFile(t, "/etc/docker/daemon.json", `{"selinux-enabled": true}`)
	sh(t, "systemctl restart docker")
	testnode.Eventually(t, cri.Ready)
	// typeAndLevel leaves out the user and the role, which are the policy's to choose.
	typeAndLevel := func(command string) string { return sh(t, command+" | tr -d '\\0' | cut -d: -f3-") }
	fileLabel := func(path string) string { return typeAndLevel("stat -c %C " + path) }

	relabelled, plain := t.TempDir(), t.TempDir()
	before := fileLabel(plain)
	config := testnode.ContainerConfig("app", testnode.Idle)
	config.Linux.SecurityContext.SelinuxOptions = &runtimeapi.SELinuxOption{Level: level}
	config.Mounts = []*runtimeapi.Mount{
		{HostPath: relabelled, ContainerPath: "/relabelled", SelinuxRelabel: true}, {HostPath: plain, ContainerPath: "/plain"},
	}
	proc := "/proc/" + cri.RunPod(t, labelled()).Start(t, config).PID(t)
	want(t, "the process's label", typeAndLevel("cat "+proc+"/attr/current"), "container_t:"+level)
	want(t, "the relabelled mount's", fileLabel(relabelled), "container_file_t:"+level)
	want(t, "the plain mount's", fileLabel(plain), before)
	for _, file := range []string{"hostname", "hosts", "resolv.conf"} {
		want(t, "the label of "+file, fileLabel(proc+"/root/etc/"+file), sharedFile)
	}

	// Without a label from the kubelet, a pod's containers share the level that Docker picks for it.
	pod := cri.NewPod(t)
	pause := typeAndLevel("cat /proc/" + testnode.Docker(t, "inspect", "--format", "{{.State.Pid}}", pod.ID) + "/attr/current")
	testnode.Contains(t, "the pause's label", pause, "container_t:s0:c")
	want(t, "its container's", typeAndLevel("cat /proc/"+pod.Run(t, "app", testnode.Idle).PID(t)+"/attr/current"), pause)

	// A privileged sidecar must not lock the pod's other containers out of a volume.
	sharing, volume := testnode.PodConfig(t), t.TempDir()
	sharing.Linux.SecurityContext.Privileged = true
	sidecar := testnode.ContainerConfig("sidecar", "true")
	sidecar.Linux.SecurityContext.Privileged = true
	sidecar.Mounts = []*runtimeapi.Mount{{HostPath: volume, ContainerPath: "/volume", SelinuxRelabel: true}}
	pod = cri.RunPod(t, sharing)
	pod.Create(t, sidecar)
	want(t, "the volume's label", fileLabel(volume), typeAndLevel("docker inspect --format '{{.MountLabel}}' "+pod.ID))
}
