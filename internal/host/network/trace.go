package network

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// tracePlugin begins a span for one run of a plugin, if its call is traced. The plugin can continue
// the trace from TRACEPARENT, which is added to the environment that is returned.
func tracePlugin(ctx context.Context, path string, env []string) (_ []string, end func(error)) {
	call := trace.SpanFromContext(ctx)
	if !call.IsRecording() {
		return env, func(error) {}
	}
	var command string
	for _, variable := range env {
		if value, found := strings.CutPrefix(variable, "CNI_COMMAND="); found {
			command = value
		}
	}
	ctx, span := call.TracerProvider().Tracer("dockshim").Start(ctx, "CNI "+command+" "+filepath.Base(path), trace.WithSpanKind(trace.SpanKindClient))
	headers := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, headers)
	for name, value := range headers {
		env = append(slices.Clip(env), strings.ToUpper(name)+"="+value)
	}
	return env, func(err error) {
		if err != nil {
			span.SetStatus(codes.Error, strings.ToValidUTF8(err.Error(), "?"))
		}
		span.End()
	}
}
