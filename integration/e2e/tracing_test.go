//go:build integration

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/otlp"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestTheKubeletsTraceGoesOn(t *testing.T) {
	receiver := otlp.Start(t)
	node.Shim.Use(t, "--otlp-endpoint=http://"+otlp.HTTPAddress)
	useKubelet(t, cluster.KubeletOptions{Tracing: otlp.GRPCAddress})
	runPod(t, "traced", `
containers: [{name: app, image: $BUSYBOX, command: $IDLE}]`)

	for inner, call := range map[string]string{"CNI ADD bridge": "RunPodSandbox", "/containers/create": "CreateContainer"} {
		testnode.Eventually(t, func() error {
			spans := receiver.Spans(t)
			span, chain := spans.Lookup("dockshim", "", inner), []string{}
			for range 2 {
				i := slices.IndexFunc(spans, func(parent otlp.Span) bool {
					return parent.SpanID == span.ParentSpanID && parent.TraceID == span.TraceID
				})
				if i < 0 {
					return fmt.Errorf("no parent of %q has come, after %q", inner, chain)
				}
				span = spans[i]
				chain = append(chain, span.Service+" "+strings.TrimPrefix(span.Name, "runtime.v1.RuntimeService/"))
			}
			return testnode.Is("the parents of "+inner, strings.Join(chain, ", "), "dockshim "+call+", kubelet "+call)
		})
	}
}
