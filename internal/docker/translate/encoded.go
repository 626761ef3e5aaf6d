package translate

import (
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "github.com/dockshim/dockshim/proto"
)

// EncodedMaps holds an object's labels and annotations in protobuf's wire format.
//
// They never change, yet the kubelet lists them every second, and protobuf encodes maps by
// reflection: that would be most of the cost of a list. So they are encoded once, and rows carry
// them as unknown fields, which are copied to the wire as they are. A client can't tell the
// difference, but in this process such a row's Labels and Annotations are nil.
type EncodedMaps struct {
	forList, forStats []byte // The two kinds of row number these fields differently.
}

// EncodeSandboxMaps is for the rows of one sandbox.
func EncodeSandboxMaps(s *pb.Sandbox) *EncodedMaps {
	return encode(&runtimeapi.PodSandbox{Labels: s.GetLabels(), Annotations: s.GetAnnotations()},
		&runtimeapi.PodSandboxAttributes{Labels: s.GetLabels(), Annotations: s.GetAnnotations()})
}

func encodeContainerMaps(c *pb.Container) *EncodedMaps {
	return encode(&runtimeapi.Container{Labels: c.GetLabels(), Annotations: c.GetAnnotations()},
		&runtimeapi.ContainerAttributes{Labels: c.GetLabels(), Annotations: c.GetAnnotations()})
}

func encode(forList, forStats proto.Message) *EncodedMaps {
	// Only invalid UTF-8 could fail these, and the text came out of a protobuf or JSON decoder.
	var maps EncodedMaps
	maps.forList, _ = proto.Marshal(forList)
	maps.forStats, _ = proto.Marshal(forStats)
	return &maps
}

func carrying[Row proto.Message](encoded []byte, row Row) Row {
	row.ProtoReflect().SetUnknown(encoded)
	return row
}

// ContainerRow is a container's row in a list, fit only to be sent.
func (o *Object) ContainerRow() *runtimeapi.Container {
	c := o.Container
	return carrying(o.maps.forList, &runtimeapi.Container{
		Id: o.ID, PodSandboxId: c.GetSandboxId(), Metadata: c.GetMetadata(), State: o.Phase, CreatedAt: c.GetCreatedAt(),
		Image: c.GetImage(), ImageId: c.GetImageId(),
		ImageRef: c.GetImageId(), // Kubelets before 1.30 match it with image ids, to tell which are in use.
	})
}

// SandboxRow is the same for a sandbox.
func (m *EncodedMaps) SandboxRow(id string, sandbox *pb.Sandbox, state runtimeapi.PodSandboxState) *runtimeapi.PodSandbox {
	return carrying(m.forList, &runtimeapi.PodSandbox{
		Id: id, Metadata: sandbox.GetMetadata(), State: state, CreatedAt: sandbox.GetCreatedAt(), RuntimeHandler: sandbox.GetRuntimeHandler(),
	})
}

// ContainerAttributes head a container's stats. Its maps are fit only to be sent.
func (o *Object) ContainerAttributes() *runtimeapi.ContainerAttributes {
	return carrying(o.maps.forStats, &runtimeapi.ContainerAttributes{Id: o.ID, Metadata: o.Container.GetMetadata()})
}

// SandboxAttributes head a pod's stats. Its maps are fit only to be sent.
func (m *EncodedMaps) SandboxAttributes(id string, sandbox *pb.Sandbox) *runtimeapi.PodSandboxAttributes {
	return carrying(m.forStats, &runtimeapi.PodSandboxAttributes{Id: id, Metadata: sandbox.GetMetadata()})
}
