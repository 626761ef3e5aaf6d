//go:build integration

package integration

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/proto"
)

// withHolderProcesses is t.Parallel for a test that needs them, whichever holder the run is for.
func withHolderProcesses(t *testing.T) {
	if testnode.UsesPause() {
		node.Shim.Use(t, "--pod-holder=process")
	} else {
		t.Parallel()
	}
}

// pausesPerPod is how many of a pod's Docker containers are not its own.
func pausesPerPod() int {
	if testnode.UsesPause() {
		return 1
	}
	return 0
}

func sharingPIDs(pod *runtimeapi.PodSandboxConfig) *runtimeapi.PodSandboxConfig {
	pod.Linux.SecurityContext.NamespaceOptions.Pid = runtimeapi.NamespaceMode_POD
	return pod
}

// inPod gives a container its pod's namespace options, as a kubelet does.
func inPod(pod *testnode.Pod, name, script string) *runtimeapi.ContainerConfig {
	config := testnode.ContainerConfig(name, script)
	config.Linux.SecurityContext.NamespaceOptions = pod.Config.GetLinux().GetSecurityContext().GetNamespaceOptions()
	return config
}

func TestAHolderGivesAwayNothing(t *testing.T) {
	withHolderProcesses(t)
	program := testnode.Command(t, "sha256sum", testnode.KeptShimBinary, "/run/dockshim/hook/bin/runc")
	for name, config := range map[string]*runtimeapi.PodSandboxConfig{
		"the node's users": sharingPIDs(testnode.PodConfig(t)), "its own users": testnode.WithOwnUsers(sharingPIDs(testnode.PodConfig(t)), 1<<20),
	} {
		pod := node.RunPod(t, config)
		root := pod.Start(t, inPod(pod, "root", testnode.Idle))
		testnode.Equal(t, name+": what root reaches", root.Exec(t, "for f in root/ cwd/ exe fd/0 environ mem; do cat /proc/1/$f 2>&1 | grep -v -e denied -e 'No such'; done; true"), "")

		// A debugger can look at any process, so there must be nothing to see.
		debugging := inPod(pod, "debugger", testnode.Idle)
		debugging.Linux.SecurityContext.Capabilities = &runtimeapi.Capability{AddCapabilities: []string{"SYS_PTRACE", "DAC_READ_SEARCH"}}
		debugger := pod.Start(t, debugging)
		for script, want := range map[string]string{
			"grep -E '^(Uid|Gid|Groups|Threads|Cap...|NoNewPrivs|Seccomp):' /proc/1/status | tr -s '\\t\\n ' ' '": "Uid: 65535 65535 65535 65535 " +
				"Gid: 65535 65535 65535 65535 Groups: Threads: 1 CapInh: 0000000000000000 CapPrm: 0000000000000000 CapEff: 0000000000000000 " +
				"CapBnd: 0000000000000000 CapAmb: 0000000000000000 NoNewPrivs: 1 Seccomp: 2",
			"tr '\\0' ' ' </proc/1/cmdline; cat /proc/1/comm":                   "/pause pause",
			"ls -A /proc/1/root/; ls -A /proc/1/cwd/; ls -A /proc/1/root/../..": "",
			"ls -A /proc/1/fd; cat /proc/1/environ":                             "",
			"awk '{ print $5, substr($6, 1, 2), $(NF-2) }' /proc/1/mountinfo":   "/ ro tmpfs",
			"wc -c </proc/1/exe": "304",
			"touch /proc/1/root/file 2>&1 | grep -c Read-only":                             "1",
			"(chmod 777 /proc/1/exe; echo x >>/proc/1/exe) 2>&1 | grep -c -e only -e busy": "2",
		} {
			testnode.Equal(t, name+": "+script, debugger.Exec(t, script), want)
		}
		for _, kind := range []string{"mnt", "cgroup", "net", "ipc", "uts"} {
			nodes, _ := os.Readlink("/proc/self/ns/" + kind)
			testnode.Equal(t, name+": the holder is in the node's "+kind+" namespace", debugger.Exec(t, "readlink /proc/1/ns/"+kind) == nodes, false)
		}
		// The usual attack waits for the program to end, and then writes through a descriptor that it kept.
		kept, err := os.Open("/proc/" + pod.PID(t) + "/exe")
		testnode.Must(t, err)
		pod.Stop(t)
		testnode.Contains(t, name+": a write after the end", fmt.Sprint(os.WriteFile(fmt.Sprint("/proc/self/fd/", kept.Fd()), nil, 0)), "read-only")
		testnode.Must(t, kept.Close())
	}
	testnode.Equal(t, "the program", testnode.Command(t, "sha256sum", testnode.KeptShimBinary, "/run/dockshim/hook/bin/runc"), program)
}

func TestAHolderReapsOrphansAndEndsWhenAsked(t *testing.T) {
	t.Parallel()
	pod := node.RunPod(t, sharingPIDs(testnode.PodConfig(t)))
	c := pod.Start(t, inPod(pod, "app", testnode.Idle))
	orphan := c.Exec(t, "sh -c 'sleep 86400 >/dev/null 2>&1 & echo $!' >/pid; cat /pid")
	testnode.Equal(t, "the orphan's parent", c.Exec(t, "awk '/^PPid/ { print $2 }' /proc/"+orphan+"/status"), "1")
	c.Exec(t, "kill "+orphan)
	testnode.Eventually(t, func() error { return errorOf(c.TryExec(t, "[ ! -e /proc/"+orphan+" ]")) })

	testnode.Command(t, "sh", "-c", "kill -STOP $0; sleep 0.1; kill -CONT $0; kill -HUP $0; sleep 0.1", pod.PID(t))
	testnode.Equal(t, "the pod after other signals", pod.Status(t).GetState(), runtimeapi.PodSandboxState_SANDBOX_READY)
	_, _ = c.TryExec(t, "kill 1") // The exec ends with the namespace.
	testnode.Eventually(t, func() error {
		return testnode.Is("the pod", pod.Status(t).GetState(), runtimeapi.PodSandboxState_SANDBOX_NOTREADY)
	})
	c.Wait(t)
}

func TestFlagsChooseTheHolderAndBothKindsLiveSideBySide(t *testing.T) {
	t.Cleanup(func() { node.Shim.Restart(t) })
	pods := map[*testnode.Pod]*testnode.Container{}
	for _, c := range []struct{ flags, kind, reason string }{
		{"--pod-holder=pause", "pause", "--pod-holder=pause"},
		{"", "process", "the trial passed"},
		{"--pod-infra-container-image=" + testnode.Pause, "process", "--pod-infra-container-image"},
		{"--pod-infra-container-image=registry.k8s.io/absent:1 --pod-holder=process", "process", "the trial passed"},
	} {
		node.Shim.Stop(t)
		node.Shim.StartWithOnly(t, strings.Fields(c.flags)...)
		pod := node.NewPod(t) // It waits for the trial. Until then the status has an earlier dockshim's result.
		holder := adminStatus(t).GetHolder()
		testnode.Equal(t, c.flags+": the holder", holder.GetKind(), c.kind)
		testnode.Contains(t, c.flags+": the reason", holder.GetReason(), c.reason)
		wantDoctor(t, "dockshim", "", "pod holder", proto.Finding_OK, c.reason)

		pods[pod] = pod.Run(t, "web", "exec httpd -f -h /var/www")
		names := testnode.Docker(t, "ps", "--format", "{{.Names}}", "--filter", "name=_"+pod.Config.GetMetadata().GetUid()+"_")
		testnode.Equal(t, c.flags+": Docker has a pause container", strings.Contains(names, "k8s_POD_"), c.kind == "pause")
		testnode.Contains(t, "Docker's containers", names, "k8s_web_"+pod.Config.GetMetadata().GetName())
	}
	// Whatever new pods get, each old one takes containers of its own kind.
	for _, flag := range []string{"--pod-holder=pause", "--pod-holder=process"} {
		node.Shim.Restart(t, flag)
		for pod := range pods {
			client := pod.Run(t, "client"+flag[len("--pod-holder"):], testnode.Idle)
			testnode.Equal(t, "its own pod's page", client.Exec(t, "wget -qO- localhost"), "hello")
			for other := range pods {
				testnode.Equal(t, "another pod's page", client.Exec(t, "wget -qO- "+other.IP(t)), "hello")
			}
		}
	}
}

// Installers pass that flag, and restart the control plane by removing its pause containers.
func TestThePauseFlagGivesOnlySystemPodsOnTheNodesNetworkAPauseContainer(t *testing.T) {
	t.Cleanup(func() { node.Shim.Restart(t) })
	run := func(namespace string, network runtimeapi.NamespaceMode) *testnode.Pod {
		config := testnode.PodConfig(t)
		config.Metadata.Namespace, config.Linux.SecurityContext.NamespaceOptions.Network = namespace, network
		return node.RunPod(t, config)
	}
	const onNode, own, flag = runtimeapi.NamespaceMode_NODE, runtimeapi.NamespaceMode_POD, "--pod-infra-container-image=" + testnode.Pause
	for _, flags := range []string{"", flag + " --pod-holder=process", flag} {
		node.Shim.Stop(t)
		node.Shim.StartWithOnly(t, strings.Fields(flags)...)
		got := []bool{hasPause(t, run("kube-system", onNode)), hasPause(t, run("kube-system", own)), hasPause(t, run("default", onNode))}
		testnode.Equal(t, "with "+flags+", the pods that have one", fmt.Sprint(got), fmt.Sprint([]bool{flags == flag, false, false}))
	}
	wantDoctor(t, "dockshim", "", "pause image", proto.Finding_OK, testnode.Pause)
	_, handlers := runtimeStatus(t)
	testnode.Equal(t, "user namespaces are offered", handlers[""].GetUserNamespaces(), true)

	system := run("kube-system", onNode)
	c := system.Run(t, "kube-apiserver", testnode.Idle)
	testnode.Equal(t, "its container has a monitor", testnode.Docker(t, "inspect", "--format", "{{.HostConfig.Runtime}}", c.ID) != "runc", true)
	testnode.Shell(t, "docker ps --all --quiet --filter name=k8s_POD_"+system.Config.GetMetadata().GetName()+" | xargs docker rm --force")
	testnode.Eventually(t, func() error {
		ready, err := node.Runtime.ListPodSandbox(t.Context(), &runtimeapi.ListPodSandboxRequest{Filter: &runtimeapi.PodSandboxFilter{
			Id: system.ID, State: &runtimeapi.PodSandboxStateValue{State: runtimeapi.PodSandboxState_SANDBOX_READY},
		}})
		return errors.Join(err, testnode.Is("the sandboxes that the kubelet would keep", len(ready.GetItems()), 0))
	})
}

func TestAPodNeedsNoPauseImage(t *testing.T) {
	node.Shim.Use(t, "--pod-holder=process", "--pod-infra-container-image=registry.k8s.io/absent:1")
	testnode.Equal(t, "the output", node.NewPod(t).Run(t, "app", "echo hello").Output(t), "hello")
	wantDoctor(t, "dockshim", "", "pause image", proto.Finding_OK, "none is needed")
}

func TestAPodsSysctlsNeverReachTheNode(t *testing.T) {
	withHolderProcesses(t)
	type options = runtimeapi.NamespaceOption
	const onNode = runtimeapi.NamespaceMode_NODE
	// Each value is one that the kernel refuses, so that a fault here can't change the machine.
	for name, namespaces := range map[string]*options{
		"vm.swappiness": {}, "kernel.hostname": {}, "user.max_user_namespaces": {}, "fs.mqueue.../file-max": {}, "fs.mqueue....file-max": {},
		"kernel.shmmax": {Ipc: onNode}, "fs.mqueue.msg_max": {Ipc: onNode}, "net.ipv4.ip_forward": {Network: onNode}, "kernel.domainname": {Network: onNode},
	} {
		config := testnode.PodConfig(t)
		config.Hostname, config.Linux.SecurityContext.NamespaceOptions, config.Linux.Sysctls = "", namespaces, map[string]string{name: "x"}
		_, err := node.TryRunPod(t, config, "")
		testnode.WantCode(t, err, codes.InvalidArgument, name)
	}
	config := testnode.PodConfig(t)
	config.Linux.Sysctls = map[string]string{"kernel.shmmax": "plenty"}
	_, err := node.TryRunPod(t, config, "")
	testnode.Contains(t, "the error for a bad value", fmt.Sprint(err), "kernel/shmmax")
}

func TestDockersShmSizeAppliesToPods(t *testing.T) {
	node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{Config: map[string]any{"default-shm-size": "200M"}})
	testnode.Eventually(t, node.Ready)
	testnode.Equal(t, "the size in MiB", outputOf(t, node.NewPod(t), "app", "df -m /dev/shm | awk 'END { print $2 }'", nil), "200")
}
