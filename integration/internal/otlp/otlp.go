// Package otlp runs the OpenTelemetry Collector's receiver in a test node, and reads the spans that it gets.
package otlp

import (
	"encoding/json"
	"errors"
	"os/exec"
	"slices"
	"strings"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// Where the receiver listens.
const (
	GRPCAddress = "127.0.0.1:4317"
	HTTPAddress = "127.0.0.1:4318"
)

// Receiver needs the tool otlp-receiver.
type Receiver struct{ *testnode.Process }

// Start runs one until the test ends.
func Start(t testnode.T) Receiver {
	process := testnode.StartProcess(t, "otlp-receiver", exec.Command("otlp-receiver"))
	t.Cleanup(func() { process.Kill(t) })
	process.Await(t, func() error { return errors.Join(testnode.Dial("tcp", GRPCAddress), testnode.Dial("tcp", HTTPAddress)) })
	return Receiver{process}
}

// Span has its ids in hexadecimal.
type Span struct{ Service, Name, TraceID, SpanID, ParentSpanID string }

// Spans are in the order of their arrival.
type Spans []Span

// Spans returns all that it has got so far.
func (r Receiver) Spans(t testnode.T) (spans Spans) {
	for line := range strings.Lines(r.Log()) {
		var batch struct {
			ResourceSpans []struct {
				Resource   struct{ Attributes []attribute }
				ScopeSpans []struct{ Spans Spans }
			}
		}
		if strings.HasSuffix(line, "\n") { // The last may be half written.
			testnode.Must(t, json.Unmarshal([]byte(line), &batch))
		}
		for _, from := range batch.ResourceSpans {
			service := from.Resource.Attributes[slices.IndexFunc(from.Resource.Attributes, func(a attribute) bool { return a.Key == "service.name" })]
			for _, scope := range from.ScopeSpans {
				for _, span := range scope.Spans {
					span.Service = service.Value.StringValue
					spans = append(spans, span)
				}
			}
		}
	}
	return spans
}

type attribute struct {
	Key   string
	Value struct{ StringValue string }
}

// Lookup returns a service's last span whose name ends so, in one trace, or in any if that is empty. It is the zero Span if there is none.
func (spans Spans) Lookup(service, trace, name string) Span {
	for _, span := range slices.Backward(spans) {
		if span.Service == service && strings.HasPrefix(span.TraceID, trace) && strings.HasSuffix(span.Name, name) {
			return span
		}
	}
	return Span{}
}

// Find is Lookup for a span that must be there.
func (spans Spans) Find(t testnode.T, service, trace, name string) Span {
	t.Helper()
	span := spans.Lookup(service, trace, name)
	if span == (Span{}) {
		t.Fatalf("%s has no span %q in trace %q among %v", service, name, trace, spans)
	}
	return span
}
