package stream

import (
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"strconv"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/dockshim/dockshim/internal/agent/gvisor"
	"github.com/dockshim/dockshim/internal/host/network"
)

// PortForward returns the URL of a stream to the ports on a pod's loopback interface.
func (s *Server) PortForward(_ context.Context, r *runtimeapi.PortForwardRequest) (*runtimeapi.PortForwardResponse, error) {
	if _, err := s.locator.PodNetwork(r.GetPodSandboxId()); err != nil {
		return nil, err
	}
	for _, port := range r.GetPort() {
		if port < 1 || port > math.MaxUint16 {
			return nil, fmt.Errorf("port %d: %w", port, errdefs.ErrInvalidArgument)
		}
	}
	url, err := s.offer("portforward", func(c *client, w http.ResponseWriter, req *http.Request) {
		serve := func(w http.ResponseWriter, req *http.Request) {
			portforward.ServePortForward(w, req, forwarder{client: c, locator: s.locator}, r.GetPodSandboxId(), "",
				&portforward.V4Options{Ports: r.GetPort()}, idleTimeout, setupTimeout, portforward.SupportedProtocols)
		}
		if wsstream.IsWebSocketRequestWithTunnelingProtocol(req) {
			serveTunnel(w, req, serve)
		} else {
			serve(w, req)
		}
	})
	return &runtimeapi.PortForwardResponse{Url: url}, err
}

// A forwarder serves the connections of one client. It may stall for as long
// as it likes: that blocks nothing but those connections.
type forwarder struct {
	client  *client
	locator Locator
}

// PortForward implements portforward.PortForwarder. Each direction ends on its own.
func (f forwarder) PortForward(_ context.Context, sandboxID, _ string, port int32, stream io.ReadWriteCloser) error {
	pod, err := f.locator.PodNetwork(sandboxID)
	if err != nil {
		return err
	}
	conn, err := pod.dial(f.client.present, int(port))
	if err != nil {
		return err
	}

	unregister := context.AfterFunc(f.client.present, func() { _ = conn.Close() })
	replied := make(chan struct{})
	defer close(replied)
	go func() {
		_, _ = io.Copy(conn, stream)
		_ = conn.CloseWrite()
		_, _ = io.Copy(io.Discard, stream) // what is left unread would block the client's other connections
		<-replied
		_ = conn.Close()
		unregister()
	}()
	// An error would end the client's whole session, so one broken connection just ends.
	if _, err := io.Copy(untilReset{stream}, conn); err != nil {
		_ = conn.Close()
	}
	return nil
}

// untilReset fails the writes to a SPDY stream that the client has reset. They
// would succeed, and an abandoned download would go on for ever.
type untilReset struct{ stream io.Writer }

func (w untilReset) Write(p []byte) (int, error) {
	if s, ok := w.stream.(interface{ IsFinished() bool }); ok && s.IsFinished() {
		return 0, io.ErrClosedPipe
	}
	return w.stream.Write(p)
}

// PodNetwork says where a pod's loopback interface is. The zero value is the node's.
type PodNetwork struct {
	Namespace string // A path.
	GVisor    *gvisor.Sandbox
}

type halfCloser interface {
	net.Conn
	CloseWrite() error
}

func (p PodNetwork) dial(ctx context.Context, port int) (conn halfCloser, err error) {
	if p.GVisor != nil {
		return p.GVisor.Dial(ctx, port)
	} else if p.Namespace == "" {
		return dialLoopback(ctx, port)
	}
	err = network.InNamespace(p.Namespace, func() (err error) {
		conn, err = dialLoopback(ctx, port)
		return err
	})
	return conn, err
}

// dialLoopback tries IPv4, then IPv6. Dialling "localhost" would use other threads.
func dialLoopback(ctx context.Context, port int) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: setupTimeout}
	conn, err4 := dialer.DialContext(ctx, "tcp4", "127.0.0.1:"+strconv.Itoa(port))
	if err4 != nil {
		var err6 error
		conn, err6 = dialer.DialContext(ctx, "tcp6", "[::1]:"+strconv.Itoa(port))
		if err6 != nil {
			return nil, fmt.Errorf("%w; %w", err4, err6)
		}
	}
	return conn.(*net.TCPConn), nil
}
