package translate

import (
	"testing"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "github.com/dockshim/dockshim/proto"
)

func labelledObjects() (sandbox, container *Object) {
	labels := map[string]string{"io.kubernetes.pod.name": "web", "io.kubernetes.pod.namespace": "default", "": "", "é": "\x00"}
	annotations := map[string]string{"io.kubernetes.container.hash": "5c1f9a3e", "io.kubernetes.container.restartCount": "0"}
	sandbox = &Object{ID: "s", Sandbox: &pb.Sandbox{Metadata: &runtimeapi.PodSandboxMetadata{Name: "web"}, Labels: labels, Annotations: annotations}}
	container = &Object{ID: "c", Container: &pb.Container{Metadata: &runtimeapi.ContainerMetadata{Name: "app"}, Labels: labels, Annotations: annotations}}
	sandbox.maps, container.maps = EncodeSandboxMaps(sandbox.Sandbox), encodeContainerMaps(container.Container)
	return sandbox, container
}

// sandboxEntry is a sandbox's row as a client should get it.
func sandboxEntry(id string, sandbox *pb.Sandbox, state runtimeapi.PodSandboxState) *runtimeapi.PodSandbox {
	return &runtimeapi.PodSandbox{
		Id:             id,
		Metadata:       sandbox.GetMetadata(),
		State:          state,
		CreatedAt:      sandbox.GetCreatedAt(),
		Labels:         sandbox.GetLabels(),
		Annotations:    sandbox.GetAnnotations(),
		RuntimeHandler: sandbox.GetRuntimeHandler(),
	}
}

// containerEntry is a container's row as a client should get it.
func containerEntry(o *Object) *runtimeapi.Container {
	c := o.Container
	return &runtimeapi.Container{
		Id:           o.ID,
		PodSandboxId: c.GetSandboxId(),
		Metadata:     c.GetMetadata(),
		Image:        c.GetImage(),
		ImageRef:     c.GetImageId(), // Kubelets before 1.30 match it with image ids, to tell which are in use.
		ImageId:      c.GetImageId(),
		State:        o.Phase,
		CreatedAt:    c.GetCreatedAt(),
		Labels:       c.GetLabels(),
		Annotations:  c.GetAnnotations(),
	}
}

func TestEncodedRowsReachAClientWhole(t *testing.T) {
	s, c := labelledObjects()
	const state = runtimeapi.PodSandboxState_SANDBOX_NOTREADY
	for sent, want := range map[proto.Message]proto.Message{
		c.ContainerRow(): containerEntry(c),
		s.maps.SandboxRow(s.ID, s.Sandbox, state): sandboxEntry(s.ID, s.Sandbox, state),
		c.ContainerAttributes():                   &runtimeapi.ContainerAttributes{Id: "c", Metadata: c.Container.Metadata, Labels: c.Container.Labels, Annotations: c.Container.Annotations},
		s.maps.SandboxAttributes(s.ID, s.Sandbox): &runtimeapi.PodSandboxAttributes{Id: "s", Metadata: s.Sandbox.Metadata, Labels: s.Sandbox.Labels, Annotations: s.Sandbox.Annotations},
	} {
		got := want.ProtoReflect().New().Interface()
		wire, err := proto.Marshal(sent)
		if err != nil || proto.Unmarshal(wire, got) != nil || !proto.Equal(got, want) {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	}
}

func BenchmarkSendRow(b *testing.B) {
	_, c := labelledObjects()
	for name, row := range map[string]func(*Object) *runtimeapi.Container{"plain": containerEntry, "encoded": (*Object).ContainerRow} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := proto.Marshal(row(c)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
