package takeover

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

func pauseSpec(t *testing.T) translate.Spec {
	t.Helper()
	spec, err := translate.SandboxSpec(translate.SandboxInput{Config: &runtimeapi.PodSandboxConfig{
		Metadata: &runtimeapi.PodSandboxMetadata{Name: "web", Namespace: "shop", Uid: "u1"}, Labels: map[string]string{"app": "web"},
	}})
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

// seen is what the mirror makes of a container that Docker has created.
func seen(spec translate.Spec) *translate.Object {
	return translate.FromInspect(container.InspectResponse{
		ContainerJSONBase: &container.ContainerJSONBase{Name: "/" + spec.Name, HostConfig: spec.Host, State: &container.State{Status: container.StateCreated}},
		Config:            spec.Config,
	}, nil, Describe)
}

func TestLabelsFromAnImageMakeNoPod(t *testing.T) {
	spec := pauseSpec(t)
	// As after `docker commit` and `docker run`.
	spec.Name, spec.Host = "eager_turing", &container.HostConfig{}
	if o := seen(spec); o != nil {
		t.Fatalf("it was taken for %+v", o)
	}
}

func TestAnUnreadableRecordFallsBackOnTheName(t *testing.T) {
	for _, label := range []string{"", "2:AAAA", "1:!", "1:", "1:/w=="} {
		spec := pauseSpec(t)
		spec.Config.Labels[translate.RecordLabel] = label
		o := seen(spec)
		if o.Damage == nil || o.Adopted || o.Sandbox.GetMetadata().GetUid() != "u1" || len(o.Sandbox.GetLabels()) != 1 {
			t.Errorf("%q gave %+v", label, o)
		}
	}
}

func FuzzName(f *testing.F) {
	f.Add("app", "web", "shop", "u1", uint32(3))
	f.Add("a_b", "", "../\x00", "é", uint32(1<<32-1))
	f.Fuzz(func(t *testing.T, name, pod, namespace, uid string, attempt uint32) {
		parseName(name)
		made := translate.ContainerName(&runtimeapi.PodSandboxMetadata{Name: pod, Namespace: namespace, Uid: uid}, &runtimeapi.ContainerMetadata{Name: name, Attempt: attempt})
		_, parsed, ok := parseName(made)
		if !ok || parsed.GetAttempt() != attempt {
			t.Fatalf("%q parsed as %v, %v", made, parsed, ok)
		}
	})
}

// A checkpoint's ports decide which rules are deleted with its pod, so each must be read as it was written.
func FuzzCheckpoint(f *testing.F) {
	f.Add("web", "shop", false, uint8(1), int32(80), int32(8080), "127.0.0.1")
	f.Add(`"\`, "é", true, uint8(2), int32(0), int32(-1), "")
	f.Fuzz(func(t *testing.T, name, namespace string, hostNetwork bool, protocol uint8, containerPort, hostPort int32, hostIP string) {
		importer := Importer{dir: t.TempDir()}
		read := func(file []byte) checkpoint {
			if err := cmp.Or(os.MkdirAll(importer.checkpointPath(""), 0o700), os.WriteFile(importer.checkpointPath("id"), file, 0o600)); err != nil {
				t.Fatal(err)
			}
			return importer.readCheckpoint("id")
		}
		read([]byte(name))
		name, namespace, hostIP = strings.ToValidUTF8(name, "?"), strings.ToValidUTF8(namespace, "?"), strings.ToValidUTF8(hostIP, "?")
		quote := func(text string) []byte {
			quoted, _ := json.Marshal(text) // A string always encodes.
			return quoted
		}
		port := &runtimeapi.PortMapping{Protocol: runtimeapi.Protocol(protocol % 3), ContainerPort: containerPort, HostPort: hostPort, HostIp: hostIP}
		file := fmt.Appendf(nil, `{"version":"v1","name":%s,"namespace":%s,"data":{"host_network":%t,`+
			`"port_mappings":[{"protocol":"%s","container_port":%d,"host_port":%d,"host_ip":%s}]},"checksum":1}`,
			quote(name), quote(namespace), hostNetwork, strings.ToLower(port.GetProtocol().String()), containerPort, hostPort, quote(hostIP))

		got := read(file)
		if got.Name != name || got.Namespace != namespace || got.Data.HostNetwork != hostNetwork || len(got.ports()) != 1 || !proto.Equal(got.ports()[0], port) {
			t.Fatalf("%s gave %+v", file, got)
		}
		if torn := read(file[:len(file)/2]); torn.Name != "" || torn.ports() != nil {
			t.Fatalf("half of %s gave %+v", file, torn)
		}
	})
}
