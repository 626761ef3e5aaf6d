//go:build integration

package features

import (
	"fmt"
	"os/exec"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestAUserNamespaceOnTheNodesNetwork(t *testing.T) {
	onBoth(t, func(t *testing.T, r runtime) {
		status, err := r.Runtime.Status(t.Context(), &runtimeapi.StatusRequest{})
		testnode.Must(t, err)
		testnode.Equal(t, "it is advertised", status.GetFeatures().GetUserNamespacesHostNetwork(), true)

		config := testnode.WithOwnUsers(podConfig(t), 1<<16)
		config.Hostname, config.Linux.SecurityContext.NamespaceOptions.Network = "", runtimeapi.NamespaceMode_NODE
		pod := r.RunPod(t, config)
		app := inPod(pod, "app", "exec httpd -f -p 18081 -h /var/www")
		app.Linux.SecurityContext.Capabilities = &runtimeapi.Capability{AddCapabilities: []string{"NET_ADMIN", "SYS_ADMIN"}}
		c := pod.Start(t, app)
		testnode.Eventually(t, func() error { return testnode.Dial("tcp", testnode.Address+":18081") })
		// The node's other mounts under /sys come along. The cgroups are mounted over them.
		testnode.Equal(t, "what is writable there", c.Exec(t, `awk '$2 ~ "^/sys" && $2 != "/sys/fs/cgroup" && $4 !~ /^ro/' /proc/mounts`), "")
		for script, want := range map[string]string{
			"echo $(cat /proc/self/uid_map)":                     "0 65536 65536",
			"cat /sys/class/net/eth0/address":                    testnode.Command(t, "cat", "/sys/class/net/eth0/address"),
			"ip link set eth0 mtu 1400 2>&1 | grep -c permitted": "1",
			"mount -o remount,bind,rw /sys; echo 1400 2>/dev/null >/sys/class/net/eth0/mtu; cat /sys/class/net/eth0/mtu": "1500",
		} {
			testnode.Equal(t, script, c.Exec(t, script), want)
		}
	})
}

func TestAnInstallersPauseFlagLeavesUserNamespacesAlone(t *testing.T) {
	node.Shim.Use(t, "--pod-infra-container-image="+testnode.Pause)
	config := testnode.WithOwnUsers(podConfig(t), 1<<16)
	config.Metadata.Namespace, config.Linux.SecurityContext.NamespaceOptions.Network = "kube-system", runtimeapi.NamespaceMode_NODE
	pod := node.RunPod(t, config)
	testnode.Equal(t, "its users", pod.Start(t, inPod(pod, "app", "echo $(cat /proc/self/uid_map)")).Output(t), "0 65536 65536")

	node.Shim.Use(t, "--pod-holder=pause")
	status, err := node.Runtime.Status(t.Context(), &runtimeapi.StatusRequest{})
	testnode.Must(t, err)
	testnode.Equal(t, "it is advertised where all pods have pause containers", status.GetFeatures().GetUserNamespacesHostNetwork(), false)
}

func TestDevicesBelongToThePodsUser(t *testing.T) {
	testnode.Shell(t, "mkdir -p /dev/cards; cd /dev; for name in card cards/first cards2; do rm -f $name; mknod -m 600 $name c 1 5; chown 0:44 $name; done")
	id := func(value int64) *runtimeapi.Int64Value { return &runtimeapi.Int64Value{Value: value} }
	onBoth(t, func(t *testing.T, r runtime) {
		pod := r.RunPod(t, podConfig(t))
		for i, test := range []struct {
			user, group *runtimeapi.Int64Value
			name, want  string
		}{
			{id(1000), id(2000), "", "1000:2000 1000:2000 0:0 opens"},
			{id(1000), nil, "", "1000:44 1000:44 0:0 opens"},
			{id(0), id(2000), "", "0:2000 0:2000 0:0 opens"},
			{nil, nil, "www-data", "0:44 0:44 0:0 denied"},
		} {
			config := inPod(pod, fmt.Sprint("app", i), "cd /dev; echo $(stat -c %u:%g gpu gpus/first null; head -c 1 gpu >null 2>&1 && echo opens || echo denied)")
			config.Devices = []*runtimeapi.Device{
				{HostPath: "/dev/card", ContainerPath: "/dev/gpu", Permissions: "rw"}, {HostPath: "/dev/cards", ContainerPath: "/dev/gpus", Permissions: "rw"},
			}
			security := config.GetLinux().GetSecurityContext()
			security.RunAsUser, security.RunAsGroup, security.RunAsUsername = test.user, test.group, test.name
			testnode.Equal(t, fmt.Sprint("the devices of ", security), pod.Start(t, config).Output(t), test.want)
		}
		testnode.Equal(t, "the node's device", testnode.Command(t, "stat", "-c", "%u:%g", "/dev/card"), "0:44")
	})
}

func TestWritableCgroups(t *testing.T) {
	limited := func(pod *testnode.Pod) *runtimeapi.ContainerConfig {
		config := inPod(pod, "app", "mkdir /sys/fs/cgroup/init && echo 0 >/sys/fs/cgroup/init/cgroup.procs; "+testnode.Idle)
		config.Linux.Resources = &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 64 << 20, CpuQuota: 90_000, CpuPeriod: 100_000}
		return config
	}
	usual := node.RunPod(t, podConfig(t))
	testnode.Contains(t, "another handler's mkdir", usual.Start(t, limited(usual)).Exec(t, "mkdir /sys/fs/cgroup/"+pick(cgroupV2(), "", "memory/")+"new 2>&1 || true"), "Read-only")
	if !cgroupV2() { // make test-vm-features runs the rest.
		pod := dockshim().run(t, podConfig(t), nested)
		dockshim().wantError(t, errorOf(pod.TryCreate(t, limited(pod))), "--cgroup-writable", "cgroup v2")
		testnode.Contains(t, "the doctor", doctor(t, "cgroup-writable"), "WARN", "cgroup v2")
		return
	}
	onBoth(t, func(t *testing.T, r runtime) {
		pod := r.run(t, podConfig(t), nested)
		c := pod.Start(t, limited(pod))
		testnode.Eventually(t, func() error { return errorOf(c.TryExec(t, "grep -qx 1 /sys/fs/cgroup/init/cgroup.procs")) })
		// An exec must still find a place, once the container's own cgroup can hold no process.
		testnode.Equal(t, "the limit of a cgroup that it made", c.Exec(t, `cd /sys/fs/cgroup; for pid in $(cat cgroup.procs); do echo $pid >init/cgroup.procs; done 2>/dev/null
			echo +memory >cgroup.subtree_control; mkdir job; echo 8388608 >job/memory.max; cat job/memory.max`), "8388608")
		for _, file := range []string{"memory.max", "memory.high", "memory.swap.max", "cpu.max", "pids.max"} {
			testnode.Equal(t, "a write to its own "+file, c.Exec(t, "echo max 2>/dev/null >/sys/fs/cgroup/"+file+" || echo refused"), "refused")
		}
		// This is what a container may do with unshare(1), which the image lacks. The kernel guards only the root of the writer's own namespace.
		dir := testnode.Shell(t, "find /sys/fs/cgroup -type d -name '*"+c.ID+"*'")
		mounted := "/proc/" + testnode.Command(t, "head", "-n1", dir+"/init/cgroup.procs") + "/root/sys/fs/cgroup"
		_, err := testnode.Output(exec.Command("sh", "-ec", "echo 0 >"+dir+"/init/cgroup.procs; unshare --cgroup sh -c 'echo max >"+mounted+"/memory.max'"))
		testnode.Equal(t, "a write from a cgroup namespace further down is refused", err != nil, r.isDockshim())

		_, err = r.Runtime.UpdateContainerResources(t.Context(), &runtimeapi.UpdateContainerResourcesRequest{
			ContainerId: c.ID, Linux: &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 96 << 20},
		})
		testnode.Must(t, err)
		testnode.Equal(t, "its limit after a resize", c.Exec(t, "cat /sys/fs/cgroup/memory.max"), fmt.Sprint(96<<20))
		pod.Remove(t)
		testnode.Eventually(t, func() error {
			return testnode.Is("its cgroups", testnode.Shell(t, "find /sys/fs/cgroup -name '*"+c.ID+"*' 2>/dev/null || true"), "")
		})
	})
}

func TestAPodWithoutAMonitorRefusesWhatNeedsOne(t *testing.T) {
	node.Shim.Use(t, "--pod-monitor=false")
	r := dockshim()
	pod := r.RunPod(t, podConfig(t))
	device := inPod(pod, "device", "true")
	device.Devices = []*runtimeapi.Device{{HostPath: "/dev/zero", ContainerPath: "/dev/gpu"}}
	device.Linux.SecurityContext.RunAsUser = &runtimeapi.Int64Value{Value: 1000}
	r.wantError(t, errorOf(pod.TryCreate(t, device)), "--device-ownership-from-security-context", "monitor")
	classed := inPod(pod, "classed", "true")
	classed.Annotations = map[string]string{containerClass: "slow"}
	r.wantError(t, errorOf(pod.TryCreate(t, classed)), "block I/O class", "monitor")
	r.wantError(t, createIn(t, r.run(t, podConfig(t), nested)), "--cgroup-writable")
	r.wantError(t, errorOf(r.TryRunPod(t, podConfig(t), gVisor)), "gVisor")
	testnode.Equal(t, "gVisor is offered", offered(t, gVisor) != nil, false)
}

func createIn(t *testing.T, pod *testnode.Pod) error {
	return errorOf(pod.TryCreate(t, inPod(pod, "app", "true")))
}

// offered returns nil for a handler that the kubelet is not told of.
func offered(t *testing.T, name string) *runtimeapi.RuntimeHandler {
	status, err := node.Runtime.Status(t.Context(), &runtimeapi.StatusRequest{})
	testnode.Must(t, err)
	for _, handler := range status.GetRuntimeHandlers() {
		if handler.GetName() == name {
			return handler
		}
	}
	return nil
}
