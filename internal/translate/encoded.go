package translate

import (
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// encodedMaps holds an object's labels and annotations in protobuf's wire format.
//
// They never change, yet the kubelet lists them every second, and protobuf encodes maps by
// reflection: that would be most of the cost of a list. So they are encoded once, and rows carry
// them as unknown fields, which are copied to the wire as they are. A client can't tell the
// difference, but in this process such a row's Labels and Annotations are nil.
type encodedMaps struct {
	forList, forStats []byte // The two kinds of row number these fields differently.
}

func encodeMaps(o *Object) *encodedMaps {
	var forList, forStats proto.Message
	if s, c := o.Sandbox, o.Container; s != nil {
		forList = &runtimeapi.PodSandbox{Labels: s.GetLabels(), Annotations: s.GetAnnotations()}
		forStats = &runtimeapi.PodSandboxAttributes{Labels: s.GetLabels(), Annotations: s.GetAnnotations()}
	} else {
		forList = &runtimeapi.Container{Labels: c.GetLabels(), Annotations: c.GetAnnotations()}
		forStats = &runtimeapi.ContainerAttributes{Labels: c.GetLabels(), Annotations: c.GetAnnotations()}
	}
	// Only invalid UTF-8 could fail these, and the text came out of a protobuf or JSON decoder.
	var maps encodedMaps
	maps.forList, _ = proto.Marshal(forList)
	maps.forStats, _ = proto.Marshal(forStats)
	return &maps
}

func carrying[Row proto.Message](encoded []byte, row Row) Row {
	row.ProtoReflect().SetUnknown(encoded)
	return row
}

// ContainerRow is ContainerEntry, fit only to be sent.
func (o *Object) ContainerRow() *runtimeapi.Container {
	row := ContainerEntry(o)
	row.Labels, row.Annotations = nil, nil
	return carrying(o.maps.forList, row)
}

// SandboxRow is SandboxEntry, fit only to be sent.
func (o *Object) SandboxRow(state runtimeapi.PodSandboxState) *runtimeapi.PodSandbox {
	row := SandboxEntry(o.ID, o.Sandbox, state)
	row.Labels, row.Annotations = nil, nil
	return carrying(o.maps.forList, row)
}

// ContainerAttributes head a container's stats. Its maps are fit only to be sent.
func (o *Object) ContainerAttributes() *runtimeapi.ContainerAttributes {
	return carrying(o.maps.forStats, &runtimeapi.ContainerAttributes{Id: o.ID, Metadata: o.Container.GetMetadata()})
}

// SandboxAttributes head a pod's stats. Its maps are fit only to be sent.
func (o *Object) SandboxAttributes() *runtimeapi.PodSandboxAttributes {
	return carrying(o.maps.forStats, &runtimeapi.PodSandboxAttributes{Id: o.ID, Metadata: o.Sandbox.GetMetadata()})
}
