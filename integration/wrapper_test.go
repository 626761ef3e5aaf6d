//go:build integration

package integration

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/proto"
)

const (
	wrapperPath = "/run/dockshim/hook/bin/runc"
	editsDir    = "/run/dockshim/hook/containers"
)

func awaitHolder(t *testing.T, kind string) {
	t.Helper()
	testnode.Eventually(t, func() error { return testnode.Is("the holder", adminStatus(t).GetHolder().GetKind(), kind) })
}

func hasPause(t *testing.T, pod *testnode.Pod) bool {
	t.Helper()
	return strings.Contains(strings.Join(inDocker(t, pod.Config), " "), pod.ID)
}

// startBare runs, in place of the node's dockshim, one that go install has made. Its folder holds only the named programs, and is on no PATH.
func startBare(t *testing.T, programs ...string) {
	t.Helper()
	dir := t.TempDir()
	for _, program := range programs {
		testnode.Command(t, "cp", testnode.Built("bare", program), dir)
	}
	node.Shim.Stop(t)
	node.Shim.Process = testnode.StartProcess(t, "dockshim", exec.Command(dir+"/dockshim"))
	node.Shim.Await(t, node.Ready)
}

func TestWithoutTheWrapperPodsGetPauseContainers(t *testing.T) {
	useNoShim(t)
	node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{NoHook: true})
	startBare(t, "dockshim")
	wantDoctor(t, "dockshim", "", "pod holder", proto.Finding_WARN, "containerd-shim-dockshim-v1 is missing")
	pod := node.NewPod(t)
	testnode.Equal(t, "the pod has a pause container", hasPause(t, pod), true)
	testnode.Equal(t, "its output", pod.Run(t, "app", "echo hello").Output(t), "hello")
	testnode.Contains(t, "the status", testnode.Command(t, "dockshim", "status"), "Pod holder:       pause: ")
	_, err := node.TryRunPod(t, testnode.WithOwnUsers(testnode.PodConfig(t), 1<<20), "")
	wantRefusal(t, err, "userns_options", "dockshim doctor")

	// Each remedy is followed to the letter.
	testnode.Contains(t, "the doctor's report", testnode.Command(t, "dockshim", "doctor"), "put it beside dockshim")
	startBare(t, "dockshim", filepath.Base(testnode.ShimBinary))
	if !node.Dockerd.NamesShims {
		_, entry, _ := strings.Cut(testnode.Command(t, "dockshim", "doctor"), "to fix: add ")
		entry, _, _ = strings.Cut(entry, " to /etc/docker/daemon.json")
		testnode.WriteFile(t, "/etc/docker/daemon.json", "{"+entry+", "+testnode.ReadFile(t, "/etc/docker/daemon.json")[1:])
		node.Dockerd.Signal(t, syscall.SIGHUP)
	}
	awaitHolder(t, "process")
	testnode.Equal(t, "the next pod has a pause container", hasPause(t, node.NewPod(t)), false)
}

func TestTheWrapperRunsTheRuntimeThatDockerWouldHave(t *testing.T) {
	const trace = "/run/gpu-runtime.log"
	// The first stands in for NVIDIA's: it adds to the spec, and finds runc on its PATH. The second, like gVisor, joins no namespace.
	for name, script := range map[string]string{
		"gpu": `[ "$1" = --gpus=all ] || exit 9; shift; echo "$@" >>` + trace + `
			[ -z "$bundle" ] || sed -i 's/"env":\[/&"GPU=yes",/' "$bundle/config.json"`,
		"isolating": `[ -z "$bundle" ] || sed -i -E 's|,"path":"/proc/[0-9]+/ns/uts"||' "$bundle/config.json"`,
	} {
		text := "#!/bin/sh\nfor arg; do [ \"$last\" != --bundle ] || bundle=$arg; last=$arg; done\n" + script + "\nexec runc \"$@\"\n"
		testnode.Must(t, os.WriteFile("/opt/"+name+"-runtime", []byte(text), 0o755))
	}
	type runtime struct {
		Path string   `json:"path"`
		Args []string `json:"runtimeArgs,omitempty"`
	}
	node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{Config: map[string]any{"default-runtime": "gpu", "runtimes": map[string]runtime{
		"gpu": {"/opt/gpu-runtime", []string{"--gpus=all"}}, "isolating": {Path: "/opt/isolating-runtime"},
	}}})
	node.Shim.Use(t, "--pod-holder=process")

	for handler, want := range map[string]struct {
		pause bool
		gpu   string
	}{"": {false, "yes"}, "gpu": {false, "yes"}, "runc": {false, ""}, "isolating": {true, ""}} {
		pod, err := node.TryRunPod(t, testnode.PodConfig(t), handler)
		testnode.Must(t, err)
		testnode.Equal(t, "handler "+handler+" gets a pause container", hasPause(t, pod), want.pause)
		c := pod.Run(t, "app", "echo $GPU >/gpu; "+testnode.Idle)
		testnode.Equal(t, "what handler "+handler+" added", c.Exec(t, "until [ -s /gpu ]; do sleep 0.1; done; cat /gpu"), want.gpu)
		testnode.Must(t, resize(t, c, 64<<20))
		c.Stop(t, 10)
		for _, verb := range []string{" create ", " exec ", " update ", " kill "} {
			ran, _ := testnode.Output(exec.Command("grep", "-c", "-e", verb+".*"+c.ID, trace))
			testnode.Equal(t, "with handler "+handler+", the GPU's runtime ran"+verb, ran != "0", want.gpu != "")
		}
	}
	_, err := node.TryRunPod(t, testnode.PodConfig(t), "dockshim")
	wantRefusal(t, err, "runtime_handler")
}

func resize(t *testing.T, c *testnode.Container, memory int64) error {
	return errorOf(node.Runtime.UpdateContainerResources(t.Context(), &runtimeapi.UpdateContainerResourcesRequest{
		ContainerId: c.ID, Linux: &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: memory},
	}))
}

func TestAContainerNeverStartsWithoutItsEdits(t *testing.T) {
	node.Shim.Use(t, "--pod-holder=process")
	pod, marks := node.NewPod(t), t.TempDir()
	create := func(name string) *testnode.Container {
		config := testnode.ContainerConfig(name, "touch /marks/"+name)
		config.Mounts = []*runtimeapi.Mount{{HostPath: marks, ContainerPath: "/marks"}}
		return pod.Create(t, config)
	}
	wantNoStart := func(c *testnode.Container, words ...string) {
		t.Helper()
		_, err := testnode.Output(exec.Command("docker", "start", "--attach", c.ID))
		testnode.Contains(t, "the error of docker start", fmt.Sprint(err), words...)
		testnode.Equal(t, "what ran", testnode.Command(t, "ls", marks), "")
	}
	for name, text := range map[string]string{"cut": `{"runtime":["ru`, "empty": "{}", "newer": `{"runtime":["runc"],"restriction":true}`} {
		c := create(name)
		testnode.WriteFile(t, filepath.Join(editsDir, c.ID, "edits.json"), text)
		testnode.Contains(t, "the error of a start", fmt.Sprint(c.TryStart(t)), "no usable edits")
		wantNoStart(c, "no usable edits")
	}
	missing := create("missing")
	testnode.Must(t, errors.Join(os.RemoveAll("/var/lib/dockshim/edits/"+missing.ID), os.RemoveAll(filepath.Join(editsDir, missing.ID))))
	wantNoStart(missing, "no usable edits")

	// With containerd's own shim or plain runc in the place of ours, the container would reach runc as Docker made it.
	bypassed := create("bypassed")
	ours, standIn := testnode.ShimBinary, "exec containerd-shim-runc-v2"
	if !node.Dockerd.NamesShims {
		ours, standIn = wrapperPath, "PATH=${PATH#"+filepath.Dir(wrapperPath)+":} exec runc"
	}
	testnode.Must(t, os.Rename(ours, ours+".away"))
	testnode.Must(t, os.WriteFile(ours, []byte("#!/bin/sh\n"+standIn+` "$@"`), 0o755))
	wantNoStart(bypassed, "dockshim.unedited")
	testnode.Must(t, os.Rename(ours+".away", ours))

	ran, late := create("ran"), create("late")
	testnode.Must(t, ran.TryStart(t))
	ran.Wait(t)
	testnode.Must(t, os.Remove(marks+"/ran"))
	testnode.Command(t, "kill", "-KILL", pod.PID(t))
	wantNoStart(ran, "has ended")
	pod.Stop(t)
	wantNoStart(late, "Error")
}

func TestOnlyRootCanSupplyEdits(t *testing.T) {
	withHolderProcesses(t)
	pod := node.NewPod(t)
	victim := node.NewPod(t).Run(t, "victim", testnode.Idle)
	forged := fmt.Sprintf(`{"runtime":["runc"],"ambient":["CAP_SYS_ADMIN"],"shimGroup":%q}`, victim.ID)
	config := testnode.ContainerConfig("app", testnode.Idle)
	config.Image.Image = testnode.BuildImage(t, "forger", "LABEL io.containerd.runc.v2.group="+victim.ID+" edits='"+forged+"'",
		"ENV DOCKSHIM_REAL_SHIM=/bin/false", "RUN mkdir -p "+editsDir+" && echo '"+forged+"' >"+editsDir+"/edits.json")
	config.Annotations = map[string]string{"io.containerd.runc.v2.group": victim.ID, "edits": forged, "run.oci.keep_original_groups": "1"}
	c := pod.Start(t, config)
	testnode.Equal(t, "ambient capabilities", c.Exec(t, "awk '/^CapAmb/ { print $2 }' /proc/1/status"), "0000000000000000")
	testnode.Equal(t, "it shares another pod's shim", testnode.ShimOf(t, c.ID) == testnode.ShimOf(t, victim.ID), false)

	edits := filepath.Join(editsDir, c.ID, "edits.json")
	testnode.Equal(t, "owners and modes", testnode.Command(t, "stat", "-c", "%U %a", editsDir, edits, filepath.Dir(wrapperPath), testnode.HoldersDir),
		"root 700\nroot 600\nroot 755\nroot 700")
	_, err := testnode.Output(exec.Command("setpriv", "--reuid=1000", "--regid=1000", "--clear-groups", "cat", edits))
	testnode.Contains(t, "another user's read", fmt.Sprint(err), "Permission denied")
}

func TestAPodHasOneUTSNamespace(t *testing.T) {
	withHolderProcesses(t)
	config := testnode.PodConfig(t)
	config.Linux.Sysctls = map[string]string{"kernel.domainname": "example.com", "net.ipv4.ip_unprivileged_port_start": "777"}
	pod := node.RunPod(t, config)
	testnode.Equal(t, "the first container's names", outputOf(t, pod, "renamer", "echo $HOSTNAME $(hostname); hostname renamed", func(c *runtimeapi.ContainerConfig) {
		c.Linux.SecurityContext.Capabilities = &runtimeapi.Capability{AddCapabilities: []string{"SYS_ADMIN"}}
	}), config.GetHostname()+" "+config.GetHostname())
	testnode.Equal(t, "what the next one finds", outputOf(t, pod, "next", "cd /proc/sys; cat kernel/hostname kernel/domainname net/ipv4/ip_unprivileged_port_start", nil),
		"renamed\nexample.com\n777")
}

func TestAmbientCapabilitiesReachExecToo(t *testing.T) {
	withHolderProcesses(t)
	config := testnode.ContainerConfig("app", testnode.Idle)
	security := config.GetLinux().GetSecurityContext()
	security.RunAsUser = &runtimeapi.Int64Value{Value: 33}
	security.Capabilities = &runtimeapi.Capability{AddAmbientCapabilities: []string{"NET_BIND_SERVICE", "NET_ADMIN", "KILL"}, DropCapabilities: []string{"ALL", "KILL"}}
	c := node.NewPod(t).Start(t, config)
	const want = "CapInh: 0000000000001400 CapPrm: 0000000000001400 CapEff: 0000000000001400 CapBnd: 0000000000001400 CapAmb: 0000000000001400"
	testnode.Must(t, resize(t, c, 64<<20))
	for _, pid := range []string{"1", "self"} {
		testnode.Equal(t, "the capabilities of process "+pid, c.Exec(t, "echo $(grep ^Cap /proc/"+pid+"/status)"), want)
	}
	c.Exec(t, "ip link set lo mtu 1400")
}

func TestMountOptions(t *testing.T) {
	withHolderProcesses(t)
	status, err := node.Runtime.Status(t.Context(), &runtimeapi.StatusRequest{})
	testnode.Must(t, err)
	testnode.Equal(t, "the feature", status.GetFeatures().GetMountOptions(), true)
	dir := t.TempDir()
	testnode.Must(t, os.WriteFile(dir+"/script", []byte("#!/bin/sh\necho ran\n"), 0o755))
	// Docker makes mounts of the same depth in a random order.
	got := outputOf(t, node.NewPod(t), "app", `/plain/script; /strict/script 2>/dev/null || echo refused
		awk '$5 ~ /^.(strict|sealed)/ { print $5, $6 }' /proc/self/mountinfo | sed 's/,[a-z]*atime//' | sort`, func(c *runtimeapi.ContainerConfig) {
		c.Mounts = []*runtimeapi.Mount{
			{HostPath: dir, ContainerPath: "/plain"},
			{HostPath: dir, ContainerPath: "/sealed", Readonly: true, MountOptions: []string{"nosuid"}},
			{HostPath: dir, ContainerPath: "/strict/", MountOptions: []string{"noexec", "nosuid", "nodev"}},
		}
	})
	testnode.Equal(t, "what it found", got, "ran\nrefused\n/sealed ro,nosuid\n/strict rw,nosuid,nodev,noexec")
}

func TestAMemoryLimitUnderDockersMinimum(t *testing.T) {
	node.Shim.Use(t, "--pod-holder=process")
	// Not every runc fits in so little. Debian 13's 1.1.15 may charge a copy of itself to the container.
	reloadRuntimes(t, "recent", runtimes{"recent": {Path: testnode.Tool("runc", "bin", "runc")}})
	const mib = 1 << 20
	file := onCgroupV2("memory.max", "memory.limit_in_bytes")
	config := testnode.ContainerConfig("app", "cat /sys/fs/cgroup/"+onCgroupV2("", "memory/")+file+"; exec sleep 86400")
	config.Linux.Resources.MemoryLimitInBytes = 5*mib + mib/2
	c := node.NewPod(t).Start(t, config)
	testnode.Eventually(t, func() error {
		return testnode.Is("its first words", testnode.Crictl(t, "logs", c.ID), fmt.Sprint(5*mib+mib/2))
	})
	for _, limit := range []int64{4 * mib, 64 * mib, 5 * mib} {
		testnode.Must(t, resize(t, c, limit))
		testnode.Equal(t, "the limit in the status", c.Status(t).GetResources().GetLinux().GetMemoryLimitInBytes(), limit)
		testnode.Equal(t, "the limit", cgroupValue(t, c.PID(t), file), fmt.Sprint(limit))
	}
	testnode.Docker(t, "update", "--cpu-shares=100", "--memory=6m", "--memory-swap=6m", c.ID)
	testnode.Equal(t, "the limit after an update by hand", cgroupValue(t, c.PID(t), file), fmt.Sprint(5*mib))
}
