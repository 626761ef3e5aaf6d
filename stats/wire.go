package stats

import (
	"bytes"
	"context"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// A full node has some 15,000 metrics, which repeat a few hundred sets of labels. Building a message for each and
// having protobuf walk them twice would cost more than reading the counters. So they are written in wire format.

// The numbers of CRI's fields.
const (
	idField, metricsField, containersField       = 1, 2, 3    // of PodSandboxMetrics and ContainerMetrics
	nameField, typeField, labelField, valueField = 1, 3, 4, 5 // of Metric
	numberField                                  = 1          // of UInt64Value
)

// PodMetrics returns what Samples does, in CRI's form, which cuts off fractions. Each message carries its content as
// unknown fields, which are copied to the wire as they are. A client can't tell, but in this process the fields are empty.
func (c *Collector) PodMetrics(ctx context.Context, described []Pod) ([]*runtimeapi.PodSandboxMetrics, error) {
	pods := slices.DeleteFunc(c.scrape(ctx, described), func(p podRows) bool { return !p.run.Running && len(p.containers) == 0 })
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	all := make([]*runtimeapi.PodSandboxMetrics, len(pods))
	c.list(len(all), func(l *listing, i int) {
		all[i] = new(runtimeapi.PodSandboxMetrics)
		all[i].ProtoReflect().SetUnknown(bytes.Clone(l.encoder.encode(&pods[i])))
	})
	return all, nil
}

// An encoder has a buffer for each depth of a pod's message, since a message's length comes before it.
type encoder struct{ pod, container, metric, labels []byte }

// encode returns a PodSandboxMetrics, which lasts until the next call.
func (e *encoder) encode(p *podRows) []byte {
	e.pod = appendString(e.pod[:0], idField, p.pod.Attributes.GetId())
	for i := range p.own {
		e.pod = e.appendMetrics(e.pod, &p.own[i])
	}
	for i := range p.containers {
		e.container = e.appendMetrics(appendString(e.container[:0], idField, p.containers[i].id), &p.containers[i])
		e.pod = appendMessage(e.pod, containersField, e.container)
	}
	return e.pod
}

func (e *encoder) appendMetrics(out []byte, row *subject) []byte {
	e.labels = appendLabels(e.labels[:0], row.labels)
	row.visit(func(s *series, value float64, own []string) {
		m := appendNumber(appendString(e.metric[:0], nameField, s.GetName()), typeField, uint64(s.kind))
		m = appendLabels(append(m, e.labels...), own)
		var number [16]byte
		e.metric = appendMessage(m, valueField, appendNumber(number[:0], numberField, uint64(max(value, 0))))
		out = appendMessage(out, metricsField, e.metric)
	})
	return out
}

func appendLabels(out []byte, values []string) []byte {
	for _, value := range values {
		out = appendString(out, labelField, value)
	}
	return out
}

func appendString(out []byte, field protowire.Number, value string) []byte {
	return protowire.AppendString(protowire.AppendTag(out, field, protowire.BytesType), value)
}

func appendMessage(out []byte, field protowire.Number, message []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(out, field, protowire.BytesType), message)
}

// appendNumber leaves a zero out, as protobuf does.
func appendNumber(out []byte, field protowire.Number, value uint64) []byte {
	if value == 0 {
		return out
	}
	return protowire.AppendVarint(protowire.AppendTag(out, field, protowire.VarintType), value)
}
