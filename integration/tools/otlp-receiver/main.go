// Otlp-receiver is the OpenTelemetry Collector's OTLP receiver, without the rest of the Collector.
// It listens on loopback, for gRPC at port 4317 and HTTP at 4318, and prints each batch of spans as a line of OTLP's JSON.
package main

import (
	"context"
	"fmt"
	"log"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
)

func main() {
	if err := start(context.Background()); err != nil {
		log.Fatal(err)
	}
	select {}
}

func start(ctx context.Context) error {
	factory := otlpreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	endpoints := map[string]any{"protocols::grpc::endpoint": "127.0.0.1:4317", "protocols::http::endpoint": "127.0.0.1:4318"}
	if err := confmap.NewFromStringMap(endpoints).Unmarshal(config); err != nil {
		return err
	}
	printer, err := consumer.NewTraces(func(_ context.Context, spans ptrace.Traces) error {
		line, err := new(ptrace.JSONMarshaler).MarshalTraces(spans)
		fmt.Println(string(line))
		return err
	})
	if err != nil {
		return err
	}
	settings := receiver.Settings{ID: component.NewID(factory.Type()), TelemetrySettings: componenttest.NewNopTelemetrySettings()}
	listener, err := factory.CreateTraces(ctx, settings, config, printer)
	if err != nil {
		return err
	}
	return listener.Start(ctx, componenttest.NewNopHost())
}
