package translate

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/opencontainers/runc/libcontainer/capabilities"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker"
	pb "github.com/dockshim/dockshim/proto"
)

var (
	capableNode = Features{RecursiveReadOnly: true, OOMPolicy: true, Features: docker.Features{
		Seccomp: true, AppArmor: true, SELinux: true, Capabilities: capabilities.KnownCapabilities(), SwapLimit: true, CDI: true,
		ImageMounts: true, ReadOnlyModes: true, MinOOMScore: -1000,
	}}
	testAccounts = Accounts{
		Passwd: []byte("root:x:0:0::/root:/bin/sh\nweb:x:33:34::/var/www:/bin/false\n"),
		Group:  []byte("root:x:0:\nwheel:x:10:root\nweb:x:34:\nlogs:x:500:web\n"),
	}
	testImage   = &Image{ID: "sha256:" + strings.Repeat("1", 64)}
	testProfile = []byte(`{"defaultAction": "SCMP_ACT_ALLOW"}`)
)

// parsed lays fragments in protobuf's text format over a message.
func parsed[T proto.Message](t testing.TB, message T, fragments ...string) T {
	t.Helper()
	for _, fragment := range fragments {
		layer := message.ProtoReflect().New().Interface()
		if err := prototext.Unmarshal([]byte(fragment), layer); err != nil {
			t.Fatalf("%s: %v", fragment, err)
		}
		proto.Merge(message, layer)
	}
	return message
}

func podConfig(t testing.TB, fragments ...string) *runtimeapi.PodSandboxConfig {
	t.Helper()
	base := &runtimeapi.PodSandboxConfig{Metadata: &runtimeapi.PodSandboxMetadata{Name: "web", Namespace: "shop", Uid: "u1"}}
	return parsed(t, base, fragments...)
}

func containerConfig(t testing.TB, fragments ...string) *runtimeapi.ContainerConfig {
	t.Helper()
	base := &runtimeapi.ContainerConfig{Metadata: &runtimeapi.ContainerMetadata{Name: "app"}, Image: &runtimeapi.ImageSpec{Image: "app:1"}}
	return parsed(t, base, fragments...)
}

func sandboxSpec(config *runtimeapi.PodSandboxConfig, node Features) (Spec, error) {
	if err := CheckSandbox(config); err != nil {
		return Spec{}, err
	}
	return SandboxSpec(SandboxInput{
		Config: config, PauseImage: "pause", CgroupParent: config.GetLinux().GetCgroupParent(), Seccomp: testProfile, CreatedAt: 1, Features: node,
	})
}

// containerSpec looks things up as the shim does, in a privileged pod with a pause container.
func containerSpec(t testing.TB, config *runtimeapi.ContainerConfig, node Features) (Spec, error) {
	t.Helper()
	if err := CheckContainer(config, nil); err != nil {
		return Spec{}, err
	}
	pod, err := sandboxSpec(podConfig(t, "linux{security_context{privileged:true}}"), capableNode)
	if err != nil {
		t.Fatal(err)
	}
	security := config.GetLinux().GetSecurityContext()
	in := ContainerInput{
		Config: config, PodID: "pod", Sandbox: FromInspect(inspected(t, pod), nil, nil).Sandbox, Placement: &pb.Placement{PauseId: "pause"},
		SandboxConfig: podConfig(t, `log_directory:"/logs"`), Image: testImage, Volumes: map[string]*Image{},
		TargetID: security.GetNamespaceOptions().GetTargetId(), Seccomp: testProfile, CreatedAt: 2, Features: node,
	}
	for _, m := range config.GetMounts() {
		if ref := m.GetImage().GetImage(); ref != "" {
			in.Volumes[ref] = &Image{ID: "id-of-" + ref}
		}
	}
	if in.User, err = ResolveUser(security, testImage, testAccounts); err != nil {
		return Spec{}, err
	}
	spec, err := ContainerSpec(in)
	if err != nil {
		return spec, err
	}
	return WithoutEdits(spec, node)
}

// inspected is what Docker would say of a spec that it has created, after a trip through JSON.
func inspected(t testing.TB, spec Spec) (details container.InspectResponse) {
	t.Helper()
	text, err := json.Marshal(container.InspectResponse{
		ContainerJSONBase: &container.ContainerJSONBase{
			ID: strings.Repeat("a", 64), Name: "/" + spec.Name, HostConfig: spec.Host, State: &container.State{Status: container.StateCreated},
		},
		Config: spec.Config,
	})
	if err == nil {
		err = json.Unmarshal(text, &details)
	}
	if err != nil {
		t.Fatal(err)
	}
	return details
}
