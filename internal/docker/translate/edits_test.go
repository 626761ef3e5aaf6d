package translate

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
	pb "github.com/dockshim/dockshim/proto"
)

const (
	someUsers    = "userns_options{uids{host_id:65536 length:1000} gids{host_id:70000 length:1000}}"
	someMappings = "uidMappings{host_id:65536 length:1000} gidMappings{host_id:70000 length:1000}"
)

var fullPass = &pb.TrialResult{DockerRuntime: wrapper.ShimRuntime, RecursiveReadOnly: true, UserNamespaces: true}

func heldSandbox(t *testing.T, trial *pb.TrialResult, fragments ...string) (HeldSandbox, error) {
	t.Helper()
	config := podConfig(t, fragments...)
	if err := CheckSandbox(config); err != nil {
		return HeldSandbox{}, err
	}
	return HolderSpec(SandboxInput{Config: config, Runtime: "runc", Features: capableNode}, pb.Launcher_WRAPPED, trial, "node")
}

// editedSpec is for a Docker that has no image mounts of its own.
func editedSpec(t *testing.T, pod string, fragments ...string) (Spec, error) {
	t.Helper()
	held, err := heldSandbox(t, fullPass, pod)
	if err != nil {
		t.Fatal(err)
	}
	config, node := containerConfig(t, fragments...), capableNode
	node.ImageMounts = false
	if CheckContainer(config, nil) != nil {
		return Spec{}, CheckContainer(config, nil)
	}
	return ContainerSpec(ContainerInput{
		Config: config, PodID: "pod", Sandbox: held.Sandbox, Placement: held.Placement, PodShm: "/shm", TargetID: "target", Features: node,
		Image: testImage, User: &runtimeapi.LinuxContainerUser{}, Volumes: map[string]*Image{"data:1": {Layers: []string{"/top", "/base"}}, "data:2": {}},
	})
}

func TestWhichNamespacesAContainerJoins(t *testing.T) {
	for _, c := range []struct{ pod, container, joins, docker string }{
		{"pid:CONTAINER", "pid:CONTAINER", "[network uts ipc]", "none none "},
		{"pid:POD", "pid:POD", "[network uts ipc pid]", "none none "},
		{"pid:CONTAINER", `pid:TARGET target_id:"t" ipc:CONTAINER`, "[network uts]", "none private container:target"},
		{"network:NODE pid:NODE ipc:NODE", "", "[]", "host host host"},
		{someUsers, "", "[user network uts ipc pid]", "none none "},
	} {
		spec, err := editedSpec(t, namespaces(c.pod), namespaces(c.container))
		if err != nil {
			t.Fatal(err)
		}
		host := spec.Host
		if joins, docker := fmt.Sprint(spec.Edits.Join), fmt.Sprintf("%s %s %s", host.NetworkMode, host.IpcMode, host.PidMode); joins != c.joins || docker != c.docker {
			t.Errorf("%s in %s: it joins %s and asks Docker for %q", c.container, c.pod, joins, docker)
		}
		if _, hasShm := spec.Edits.Mounts[shmPath]; hasShm != strings.Contains(c.joins, "ipc") {
			t.Errorf("%s in %s: mounts %v", c.container, c.pod, spec.Edits.Mounts)
		}
	}
}

func TestMountsThatOnlyEditsCanMake(t *testing.T) {
	for sample, want := range map[string]oci.Mount{
		bind + `mount_options:"noexec"`:                 {Options: []string{"rw", "noexec"}},
		bind + "readonly:true recursive_read_only:true": {Options: []string{"rro"}},
		bind + "readonly:true " + someMappings:          {IDMap: oci.MustMap},
		imageVolume + `} image_sub_path:"a/"`:           {IDMap: oci.MapIfPossible, Layers: []string{"/top", "/base"}, SubPath: "a"},
	} {
		spec, err := editedSpec(t, namespaces(someUsers), "mounts{"+sample+"}")
		if err != nil || !reflect.DeepEqual(spec.Edits.Mounts["/in"], want) {
			t.Errorf("%s: got %+v, %v", sample, spec.Edits, err)
		}
	}
	for sample, field := range map[string]string{
		bind + `mount_options:"suid"`:                              "mount_options",
		bind + someMappings:                                        "uidMappings",
		`container_path:"/in" readonly:true image{image:"data:2"}`: "image",
	} {
		if _, err := editedSpec(t, "", "mounts{"+sample+"}"); !strings.Contains(fmt.Sprint(err), field+":") {
			t.Errorf("%s: got %v, want a refusal of %s", sample, err, field)
		}
	}
}

func TestASmallMemoryLimitKeepsItsSwap(t *testing.T) {
	spec, err := editedSpec(t, "", resources("memory_limit_in_bytes:4000000 memory_swap_limit_in_bytes:5000000"))
	if err != nil || spec.Edits.Limits.Memory != 4000000 || spec.Edits.Limits.Swap != 5000000 || spec.Host.Memory != minMemory || spec.Host.MemorySwap != minMemory+1000000 {
		t.Errorf("got %+v and %+v, %v", spec.Edits.Limits, spec.Host.Resources, err)
	}
}

func TestAHolderIsNeverRootAndAlwaysMapped(t *testing.T) {
	for pod, want := range map[string]string{
		"":                                 "65535:65535",
		security("run_as_user{value:0}"):   "65535:65535",
		security("run_as_user{value:777}"): "777:65535",
		namespaces(someUsers):              "999:999",
	} {
		if held, err := heldSandbox(t, fullPass, pod); err != nil || fmt.Sprint(held.Holder.UID, ":", held.Holder.GID) != want {
			t.Errorf("%s: got %+v, %v, want %s", pod, held.Holder, err, want)
		}
	}
	unproven := &pb.TrialResult{DockerRuntime: wrapper.ShimRuntime, UserNamespacesProblem: "an old kernel"}
	if _, err := heldSandbox(t, unproven, namespaces(someUsers)); !strings.Contains(fmt.Sprint(err), "an old kernel") {
		t.Errorf("a user namespace that failed its trial: %v", err)
	}
}

func TestNoEditIsDroppedWhereNothingCanMakeIt(t *testing.T) {
	spec, err := editedSpec(t, "")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := WithoutEdits(spec, capableNode); !strings.Contains(fmt.Sprint(err), needsMonitor) {
		t.Errorf("a container that must join a holder process: got %v, want a refusal", err)
	}
}
