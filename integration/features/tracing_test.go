//go:build integration

package features

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/metadata"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/otlp"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// traced returns a context like that of a kubelet's call, with the ids of its trace and of its own span.
func traced(t *testing.T, sampled bool) (_ context.Context, trace, span string) {
	var ids [24]byte
	_, _ = rand.Read(ids[:])
	trace, span = fmt.Sprintf("%x", ids[:16]), fmt.Sprintf("%x", ids[16:])
	return metadata.AppendToOutgoingContext(t.Context(), "traceparent", "00-"+trace+"-"+span+pick(sampled, "-01", "-00")), trace, span
}

// runTraced makes the calls of a pod's start, in one context.
func runTraced(ctx context.Context, t *testing.T) {
	config, app := podConfig(t), testnode.ContainerConfig("app", "true")
	app.Envs = []*runtimeapi.KeyValue{{Key: "PASSWORD", Value: []byte("hunter2")}}
	sandbox, err := node.Runtime.RunPodSandbox(ctx, &runtimeapi.RunPodSandboxRequest{Config: config})
	testnode.Must(t, err)
	pod := node.ExistingPod(t, sandbox.GetPodSandboxId(), config)
	testnode.Must(t, errorOf(node.Images.PullImage(ctx, &runtimeapi.PullImageRequest{Image: app.GetImage(), Auth: &runtimeapi.AuthConfig{Username: "ada", Password: "hunter2"}})))
	created, err := node.Runtime.CreateContainer(ctx, &runtimeapi.CreateContainerRequest{PodSandboxId: pod.ID, Config: app, SandboxConfig: config})
	testnode.Must(t, err)
	testnode.Must(t, errorOf(node.Runtime.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: created.GetContainerId()})))
}

func TestATraceGoesOnThroughCNIAndDocker(t *testing.T) {
	receiver := otlp.Start(t)
	// This plugin stands where portmap did, and notes what it is told of the trace.
	const plugin, told = testnode.CNIBinDir + "/portmap", "/run/traceparent"
	testnode.Shell(t, `p=`+plugin+`; printf '#!/bin/sh\n[ $CNI_COMMAND != ADD ] || echo $TRACEPARENT >`+told+`\nexec %s\n' $(readlink $p) >$p.new; chmod +x $p.new; mv $p $p.old; mv $p.new $p`)
	defer func() { testnode.Must(t, os.Rename(plugin+".old", plugin)) }()

	for name, settings := range map[string]struct{ env, flags []string }{
		"flags":               {flags: []string{"--otlp-endpoint=http://" + otlp.HTTPAddress}},
		"flags, for gRPC":     {flags: []string{"--otlp-endpoint=http://" + otlp.GRPCAddress, "--otlp-protocol=grpc"}},
		"variables":           {env: []string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + otlp.HTTPAddress}},
		"variables, for gRPC": {env: []string{"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://" + otlp.GRPCAddress, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Cleanup(func() { node.Shim.Restart(t) })
			for _, variable := range settings.env {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv(name, value)
			}
			node.Shim.Restart(t, settings.flags...)
			unsampled, quiet, _ := traced(t, false)
			runTraced(unsampled, t)
			ctx, trace, caller := traced(t, true)
			runTraced(ctx, t)
			node.Shim.Restart(t, settings.flags...) // It sends what it has before it exits.

			spans := receiver.Spans(t)
			for _, names := range [][2]string{
				{"RunPodSandbox", "CNI ADD bridge"}, {"RunPodSandbox", "CNI ADD portmap"}, {"PullImage", "/images/create"},
				{"CreateContainer", "/containers/create"}, {"StartContainer", "/start"},
			} {
				call, inner := spans.Find(t, "dockshim", trace, names[0]), spans.Find(t, "dockshim", trace, names[1])
				testnode.Equal(t, "the parent of "+call.Name, call.ParentSpanID, caller)
				testnode.Equal(t, "the parent of "+inner.Name, inner.ParentSpanID, call.SpanID)
			}
			testnode.Equal(t, "what the plugin was told", testnode.ReadFile(t, told), "00-"+trace+"-"+spans.Find(t, "dockshim", trace, "portmap").SpanID+"-01\n")
			for _, span := range spans {
				if span.TraceID == quiet || span.ParentSpanID == "" && !strings.HasPrefix(span.Name, "runtime.v1.") {
					t.Errorf("span %q belongs to no call that asked for it", span.Name)
				}
			}
			testnode.Equal(t, "a span has a secret", strings.Contains(receiver.Log(), "hunter2"), false)
		})
	}
}

func TestDockerGoesOnWithTheTrace(t *testing.T) {
	receiver := otlp.Start(t)
	t.Cleanup(func() {
		node.Dockerd.Restart(t)
		node.Shim.Restart(t)
	})
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+otlp.HTTPAddress)
	node.Dockerd.Restart(t)
	node.Shim.Restart(t)
	ctx, trace, _ := traced(t, true)
	runTraced(ctx, t)
	testnode.Eventually(t, func() error {
		spans := receiver.Spans(t)
		ours := spans.Lookup("dockshim", trace, "/containers/create")
		goesOn := slices.ContainsFunc(spans, func(span otlp.Span) bool { return span.Service == "dockerd" && span.ParentSpanID == ours.SpanID })
		if ours.SpanID == "" {
			return errors.New("dockshim's span has not come")
		}
		return testnode.Is("whether dockerd has a span within it", goesOn, node.Setup != testnode.Distro) // Docker 20.10 has no tracing.
	})
}

func TestPodsStartWhileTheReceiverIsAway(t *testing.T) {
	node.Shim.Use(t, "--otlp-endpoint=http://127.0.0.1:1")
	ctx, _, _ := traced(t, true)
	runTraced(ctx, t)
	node.Shim.Signal(t, syscall.SIGTERM)
	testnode.Equal(t, "dockshim's exit code", node.Shim.Wait(t), 0)
	node.Shim.Start(t)
}
