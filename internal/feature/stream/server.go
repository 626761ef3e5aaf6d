// Package stream runs commands in containers, attaches to them and forwards
// ports into pods.
//
// Exec, Attach and PortForward each answer with a URL that works once. The
// client connects to it, and k8s.io/cri-streaming speaks SPDY or WebSocket with
// it; websocket.go adds the two newer protocols that the library lacks.
//
// A slow client gets all of the output, at its own pace. Where a stalled one would
// block its container, it is cut off, and finds an error at the end of its stream.
package stream

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/host/cgroup"
)

const (
	maxPending   = 1000        // URLs handed out and not yet used
	urlLifetime  = time.Minute // within which one must be used
	setupTimeout = 30 * time.Second
	idleTimeout  = 4 * time.Hour // the kubelet's own default
	stallTimeout = 15 * time.Second
)

// Locator resolves the ids in requests.
type Locator interface {
	RunningContainer(id string) (*container.Container, error)
	// PodNetwork fails unless the pod is ready.
	PodNetwork(id string) (PodNetwork, error)
}

// A handler serves the client that has come for one URL.
type handler func(c *client, w http.ResponseWriter, r *http.Request)

// Server serves the streams of all containers.
type Server struct {
	cgroups      *cgroup.Host
	locator      Locator
	listener     *net.TCPListener
	baseURL      string
	stallTimeout time.Duration

	mu      sync.Mutex
	pending map[string]handler // by URL path
}

// New listens on bindAddr, which is a host, a host and port, or empty for
// loopback. Without a port, the kernel picks one.
func New(bindAddr string, cgroups *cgroup.Host, l Locator) (*Server, error) {
	addr, err := ResolveAddress(bindAddr)
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("streaming address %q: %w", bindAddr, err)
	}
	host := addr.IP.String()
	if addr.IP == nil || addr.IP.IsUnspecified() {
		host = "127.0.0.1" // the kubelet is on this machine
	}
	port := listener.Addr().(*net.TCPAddr).Port
	return &Server{
		cgroups: cgroups, locator: l, listener: listener,
		baseURL:      "http://" + net.JoinHostPort(host, strconv.Itoa(port)),
		stallTimeout: stallTimeout,
		pending:      map[string]handler{},
	}, nil
}

// ResolveAddress takes a host, perhaps with a port.
func ResolveAddress(bindAddr string) (*net.TCPAddr, error) {
	address := bindAddr
	if _, _, err := net.SplitHostPort(address); err != nil {
		address = net.JoinHostPort(cmp.Or(strings.Trim(address, "[]"), "127.0.0.1"), "0")
	}
	addr, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("streaming address %q: %w: %w", bindAddr, err, errdefs.ErrInvalidArgument)
	}
	return addr, nil
}

type clientKey struct{}

// Run serves until ctx ends, which ends every stream.
func (s *Server) Run(ctx context.Context) error {
	server := &http.Server{
		Handler:           http.HandlerFunc(s.serve),
		ReadHeaderTimeout: setupTimeout,
		MaxHeaderBytes:    64 << 10,
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, clientKey{}, c)
		},
		ConnState: func(c net.Conn, state http.ConnState) {
			if state == http.StateHijacked {
				c.(*client).upgraded.Store(true)
			}
		},
	}
	server.SetKeepAlivesEnabled(false)
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	err := server.Serve(clientListener{TCPListener: s.listener, ctx: ctx, stallTimeout: s.stallTimeout})
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return fmt.Errorf("streaming server: %w", err)
}

// offer returns a URL that leads to h. Its secret path is all that guards it.
func (s *Server) offer(kind string, h handler) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) >= maxPending {
		return "", fmt.Errorf("%d streams are waiting for their clients: %w", maxPending, errdefs.ErrResourceExhausted)
	}
	path := "/" + kind + "/" + rand.Text()
	s.pending[path] = h
	time.AfterFunc(urlLifetime, func() { s.take(path) })
	return s.baseURL + path, nil
}

func (s *Server) take(path string) handler {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.pending[path]
	delete(s.pending, path)
	return h
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	h := s.take(r.URL.Path)
	if h == nil {
		http.NotFound(w, r)
		return
	}
	c := r.Context().Value(clientKey{}).(*client)
	h(c, w, r)
	if c.upgraded.Load() {
		_ = c.Close() // the library leaves it open if the client never made its streams
	}
}
