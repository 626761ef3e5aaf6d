// Package tracing sends OpenTelemetry spans to an OTLP receiver. Each CRI call continues its caller's trace,
// and its requests to Docker and its runs of CNI plugins are spans within it.
//
// As on containerd, OpenTelemetry's standard environment variables turn it on and tune it. While it is off, no span is made.
package tracing

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"k8s.io/klog/v2"
)

// The protocols of OTLP.
const (
	HTTP = "http/protobuf"
	GRPC = "grpc"
)

// flushTimeout is how long the last spans may delay an exit.
const flushTimeout = 2 * time.Second

// Config outranks the environment. Either field may be empty.
type Config struct{ Endpoint, Protocol string }

// Check says whether Start would take the config.
func (c Config) Check() error {
	if c.Protocol != "" && c.Protocol != HTTP && c.Protocol != GRPC {
		return fmt.Errorf("the protocol %q is neither %s nor %s", c.Protocol, HTTP, GRPC)
	}
	if address, err := url.Parse(c.Endpoint); c.Endpoint != "" && (err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Host == "") {
		return fmt.Errorf("the endpoint %q is not a URL such as http://127.0.0.1:4318", c.Endpoint)
	}
	return nil
}

// setting looks first at the variable that is for traces alone.
func setting(name string) string {
	return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
}

func onByEnvironment() bool {
	return setting("ENDPOINT") != "" && !strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") && cmp.Or(os.Getenv("OTEL_TRACES_EXPORTER"), "otlp") == "otlp"
}

// Start returns the options that have a gRPC server trace its calls, which are none if tracing is off. Stop sends the last spans.
func Start(ctx context.Context, c Config, version string) (_ []grpc.ServerOption, stop func(), _ error) {
	if c.Endpoint == "" && !onByEnvironment() {
		return nil, func() {}, nil
	}
	c.Protocol = cmp.Or(c.Protocol, setting("PROTOCOL"), HTTP)
	if err := c.Check(); err != nil {
		return nil, nil, fmt.Errorf("tracing: %w", err)
	}
	exporter, err := otlptrace.New(ctx, c.client())
	if err != nil {
		return nil, nil, fmt.Errorf("tracing: %w", err)
	}
	us, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "dockshim"), attribute.String("service.version", version)),
		resource.WithHost(), resource.WithFromEnv())
	if err != nil {
		return nil, nil, fmt.Errorf("tracing: %w", err)
	}
	// The batcher drops what doesn't fit its queue, so a receiver that is slow or away holds up no call.
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(us))
	complaints := rate.Sometimes{Interval: time.Minute}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { complaints.Do(func() { klog.ErrorS(err, "Cannot send spans") }) }))
	otel.SetTracerProvider(provider)
	otel.SetTextMapPropagator(propagation.TraceContext{})
	klog.InfoS("Tracing calls", "protocol", c.Protocol)
	return []grpc.ServerOption{grpc.StatsHandler(otelgrpc.NewServerHandler())}, func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		_ = provider.Shutdown(ctx) // The handler above has heard of any failure to send.
	}, nil
}

// client leaves all that the config doesn't say to the environment, such as headers and certificates.
func (c Config) client() otlptrace.Client {
	switch {
	case c.Protocol == GRPC && c.Endpoint != "":
		return otlptracegrpc.NewClient(otlptracegrpc.WithEndpointURL(c.Endpoint))
	case c.Protocol == GRPC:
		return otlptracegrpc.NewClient()
	case c.Endpoint != "":
		return otlptracehttp.NewClient(otlptracehttp.WithEndpointURL(strings.TrimSuffix(c.Endpoint, "/") + "/v1/traces"))
	}
	return otlptracehttp.NewClient()
}
