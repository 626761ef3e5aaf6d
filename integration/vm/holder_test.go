//go:build integration

package vm

import (
	"fmt"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func testHolder(t *testing.T) {
	pod := newPodInSlice(t, "")
	want(t, "the kind of holder", status(t).GetHolder().GetKind(), "process")
	holder, scope := pod.PID(t), "docker-"+pod.ID+".scope"

	config := testnode.ContainerConfig("app", "cd /sys/fs/cgroup; exec cat memory.max memory.high memory.oom.group hugetlb.2MB.max pids.max")
	config.Linux.Resources = kubeletResources(80 * mib)
	config.Linux.Resources.Unified["memory.high"], config.Linux.Resources.Unified["pids.max"] = fmt.Sprint(64*mib), "77"
	config.Linux.Resources.HugepageLimits[0].Limit = 4 * mib
	first, wantUnharmed := pod.Create(t, config), startCounter(t, pod)
	sh(t, "systemctl stop dockshim.socket dockshim")
	defer sh(t, "systemctl start dockshim.socket") // The later tests need it, even if this one fails.
	limits := strings.Join(strings.Fields(testnode.Docker(t, "start", "--attach", first.ID)), " ")
	want(t, "the limits, with no dockshim to write them,", limits, fmt.Sprint(80*mib, 64*mib, 1, 4*mib, 77))

	for _, event := range []string{"start dockshim.socket dockshim", "restart dockshim", "restart docker containerd", "daemon-reload"} {
		sh(t, "systemctl "+event)
		testnode.Eventually(t, cri.Ready)
		want(t, "after systemctl "+event+", the pod", pod.Status(t).GetState().String()+" "+pod.PID(t), "SANDBOX_READY "+holder)
	}
	wantUnharmed()
	config = testnode.ContainerConfig("later", testnode.Idle)
	config.Linux.Resources = kubeletResources(64 * mib)
	later := pod.Start(t, config)
	want(t, "a later container's host name", later.Exec(t, "hostname"), pod.Config.GetHostname())
	// Only a resize is sure to work with so little. At a start or an exec, this guest's runc 1.1.15 makes a
	// 10 MB copy of itself, and a race decides how much of that is charged to the container.
	const small = 5*mib + mib/2
	resize(t, later, kubeletResources(small))
	sh(t, "systemctl daemon-reload")
	want(t, "a limit under Docker's minimum", read(t, scopeFile(later.ID, "memory.max")), fmt.Sprint(small))
	want(t, "the holder's threads", read(t, scopeFile(pod.ID, "pids.current")), "1")

	// As at a shutdown. A holder that ignored the signal would be killed only after 90 seconds.
	sh(t, "timeout 60 systemctl stop "+scope)
	testnode.Eventually(t, func() error {
		return testnode.Is("the pod", pod.Status(t).GetState(), runtimeapi.PodSandboxState_SANDBOX_NOTREADY)
	})
	other := newPodInSlice(t, "")
	pod.Remove(t)
	other.Remove(t)
	want(t, "what is left", sh(t, "systemctl list-units --all --no-legend "+scope+" docker-"+other.ID+".scope; find /run/dockshim /sys/fs/cgroup -name '*"+pod.ID+"*' -o -name '*"+other.ID+"*'"), "")
}

// testUserNamespace covers the kernels that can't id-map an overlay, and those that can't id-map a tmpfs either.
func testUserNamespace(t *testing.T) {
	const root = 5 << 16
	config := testnode.WithOwnUsers(testnode.PodConfig(t), root)
	config.Linux.CgroupParent = podSlice
	testnode.Eventually(t, cri.Ready)
	pod, err := cri.TryRunPod(t, config, "")
	hasTmpfsMaps := sh(t, `dpkg --compare-versions "$(uname -r)" ge 6.3 && echo yes || true`) == "yes"
	want(t, "whether they are advertised", fmt.Sprint(status(t).GetHolder().GetUserNamespaces()), fmt.Sprint(hasTmpfsMaps))
	if !hasTmpfsMaps {
		testnode.Contains(t, "the refusal", fmt.Sprint(err), "userns_options", "cannot id-map")
		return
	}
	testnode.Must(t, err)

	volume, ids := t.TempDir(), config.GetLinux().GetSecurityContext().GetNamespaceOptions().GetUsernsOptions()
	app := testnode.ContainerConfig("app", "echo reopened >/dev/stdout; "+testnode.Idle)
	app.Image.Image, app.WorkingDir, app.Linux.Resources = testnode.LayeredImage(t, "layered", 80), "/made/by/docker", kubeletResources(64*mib)
	app.Mounts = []*runtimeapi.Mount{{HostPath: volume, ContainerPath: "/volume", UidMappings: ids.GetUids(), GidMappings: ids.GetGids()}}
	c := pod.Start(t, app)
	want(t, "the owners", c.Exec(t, "touch /layers/1 /new new /volume/new; stat -c %u:%g / . /bin/sh /layers/* /new /volume/new | sort -u"), "0:0")
	want(t, "its uid on the node", sh(t, "stat -c %u /proc/"+c.PID(t)+"/task "+volume+"/new"), fmt.Sprint(root, "\n0"))
	resize(t, c, kubeletResources(80*mib))
	want(t, "its limit", c.Exec(t, "cat /sys/fs/cgroup/memory.max"), fmt.Sprint(80*mib))
	layer := testnode.Docker(t, "inspect", "--format", "{{.GraphDriver.Data.MergedDir}}", c.ID)
	sibling := pod.Run(t, "sibling", testnode.Idle)
	c.Stop(t, 60)
	testnode.Contains(t, "its log", read(t, c.LogPath), "stdout F reopened")
	c.Remove(t)

	// Its pod's first container has gone, and its device's hook reads the spec.
	testnode.WriteFile(t, "/opt/read-spec", `grep -q GADGET= "$(sed 's/.*"bundle":"\([^"]*\)".*/\1/')/config.json"`)
	late := withCDIDevice(t, "echo $GADGET", `"env": ["GADGET=there"],
		"hooks": [{"hookName": "createContainer", "path": "/bin/sh", "args": ["sh", "/opt/read-spec"], "env": ["PATH=/usr/bin"]}]`)
	lateRun := pod.Start(t, late)
	lateRun.Wait(t)
	testnode.Contains(t, "a later container's log", read(t, lateRun.LogPath), "stdout F there")
	want(t, "its sibling", sibling.Exec(t, "echo alive"), "alive")
	pod.Remove(t)
	want(t, "the mounts that are left", sh(t, "grep -e "+layer+" -e /run/dockshim/hook/containers /proc/self/mountinfo || true"), "")
}

// withCDIDevice describes a device by its edits, and returns a container that asks for it.
func withCDIDevice(t *testing.T, script, edits string) *runtimeapi.ContainerConfig {
	testnode.WriteFile(t, "/etc/cdi/gadget.json",
		`{"cdiVersion": "0.7.0", "kind": "example.com/gadget", "devices": [{"name": "first", "containerEdits": {`+edits+`}}]}`)
	config := testnode.ContainerConfig("gadget", script)
	config.CDIDevices = []*runtimeapi.CDIDevice{{Name: "example.com/gadget=first"}}
	return config
}

// testCDIDevice needs systemd to know of the device, as it builds the container's device filter anew at a reload.
func testCDIDevice(t *testing.T) {
	config := withCDIDevice(t, testnode.Idle, `"deviceNodes": [{"path": "/dev/gadget", "hostPath": "/dev/fuse"}]`)
	config.Linux.Resources = kubeletResources(64 * mib)
	sh(t, "modprobe fuse")
	c := newPodInSlice(t, "").Start(t, config)
	const open = "true </dev/gadget && echo opened"
	want(t, "the device", c.Exec(t, open), "opened")
	sh(t, "systemctl daemon-reload")
	resize(t, c, kubeletResources(80*mib))
	want(t, "the device, after a reload and a resize,", c.Exec(t, open), "opened")
}
