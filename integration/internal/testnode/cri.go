package testnode

import (
	"context"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// CRI is a client of a runtime. It outlasts the runtime's restarts.
type CRI struct {
	Conn    *grpc.ClientConn
	Runtime runtimeapi.RuntimeServiceClient
	Images  runtimeapi.ImageServiceClient

	watched sync.Map // the tests that Watch has seen
}

// Connect returns a client of the runtime at a socket, which need not exist yet. It works outside a node too.
func Connect(t T, socket string) *CRI {
	t.Helper()
	const kubeletLimit = 16 << 20
	conn, err := grpc.NewClient("unix://"+socket,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(kubeletLimit)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1, MaxDelay: 20 * time.Millisecond},
			MinConnectTimeout: Timeout,
		}))
	Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &CRI{Conn: conn, Runtime: runtimeapi.NewRuntimeServiceClient(conn), Images: runtimeapi.NewImageServiceClient(conn)}
}

// Watch has the test show dockshim's log if it fails. Pulling an image or running a pod does so too.
func (c *CRI) Watch(t T) {
	if _, outsideTests := t.(*program); outsideTests {
		return
	}
	if _, seen := c.watched.LoadOrStore(t, true); !seen {
		ShowLogOnFailure(t, "dockshim")
	}
}

// Ready returns nil if the runtime says that it is ready.
func (c *CRI) Ready() error { return c.Condition(runtimeapi.RuntimeReady) }

// Condition returns nil if the named condition of the runtime's status holds, and else the cause.
func (c *CRI) Condition(name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	resp, err := c.Runtime.Status(ctx, &runtimeapi.StatusRequest{})
	if err != nil {
		return err
	}
	for _, condition := range resp.GetStatus().GetConditions() {
		if condition.GetType() != name {
			continue
		}
		if !condition.GetStatus() {
			return fmt.Errorf("%s is false: %s: %s", name, condition.GetReason(), condition.GetMessage())
		}
		return nil
	}
	return fmt.Errorf("the status has no %s condition", name)
}

// Image returns an image's status, or nil if it is absent.
func (c *CRI) Image(t T, name string) *runtimeapi.Image {
	t.Helper()
	resp, err := c.Images.ImageStatus(t.Context(), &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: name}})
	Must(t, err)
	return resp.GetImage()
}

// Pull pulls an image unless it is present, and returns its id.
func (c *CRI) Pull(t T, name string) string {
	t.Helper()
	c.Watch(t)
	if image := c.Image(t, name); image != nil {
		return image.GetId()
	}
	resp, err := c.Images.PullImage(t.Context(), &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: name}})
	Must(t, err)
	return resp.GetImageRef()
}
