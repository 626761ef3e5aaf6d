// Package docker is the Engine API as dockshim needs it, and the only user of Docker's client.
//
// Every call takes a context, and all but the streams have a deadline. Errors carry an errdefs
// kind, which comes from the HTTP status and never from the text; a daemon that can't be reached
// is Unavailable.
package docker

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/client"
	"github.com/docker/go-connections/sockets"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/trace"

	"github.com/dockshim/dockshim/internal/calls"
)

// idleConnections covers the calls of a burst of pod starts, which would otherwise each dial anew.
const idleConnections = 16

// Observer is told of each finished call.
type Observer func(operation string, took time.Duration, err error)

// Client talks to one Docker endpoint, whichever daemon answers there.
type Client struct {
	endpoint string
	timeout  time.Duration
	observe  Observer
	current  atomic.Pointer[connection]
	// described has room for one signal.
	described chan struct{}
}

// connection is a client fitted to the daemon that answered the last Connect.
type connection struct {
	api    *client.Client
	daemon *Daemon
}

// New returns a client whose calls fail as Unavailable until Connect succeeds. Each call gets at
// most timeout. The observer may be nil.
func New(endpoint string, timeout time.Duration, observe Observer) (*Client, error) {
	if observe == nil {
		observe = func(string, time.Duration, error) {}
	}
	c := &Client{endpoint: endpoint, timeout: timeout, observe: observe, described: make(chan struct{}, 1)}
	if _, err := c.newAPI(); err != nil {
		return nil, fmt.Errorf("bad Docker endpoint %q: %w: %w", endpoint, err, errdefs.ErrInvalidArgument)
	}
	return c, nil
}

// Endpoint returns the address that New was given.
func (c *Client) Endpoint() string { return c.endpoint }

// Daemon describes the daemon that answered the last Connect. It is nil before the first.
func (c *Client) Daemon() *Daemon {
	if conn := c.current.Load(); conn != nil {
		return conn.daemon
	}
	return nil
}

// Described signals to one reader that Daemon has a new answer.
func (c *Client) Described() <-chan struct{} { return c.described }

// Connect agrees on an API version with the daemon, which may be another than last time, and asks
// what it can do. Daemon then has a new answer even if that is equal to the last, since some settings don't show in it.
func (c *Client) Connect(ctx context.Context) (*Daemon, error) {
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	c.use(conn)
	return conn.daemon, nil
}

// Refresh is Connect for a caller that only suspects a change. If it finds none, it keeps the connection.
func (c *Client) Refresh(ctx context.Context) error {
	conn, err := c.dial(ctx)
	if err != nil {
		return err
	}
	if reflect.DeepEqual(conn.daemon, c.Daemon()) {
		return conn.api.Close()
	}
	c.use(conn)
	return nil
}

func (c *Client) dial(ctx context.Context) (*connection, error) {
	api, err := c.newAPI()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	start := time.Now()
	daemon, err := describe(ctx, api)
	if err = c.finish(ctx, "connect", start, err); err != nil {
		_ = api.Close()
		return nil, err
	}
	return &connection{api: api, daemon: daemon}, nil
}

func (c *Client) use(conn *connection) {
	old := c.current.Swap(conn)
	if old != nil {
		_ = old.api.Close()
	}
	calls.Signal(c.described)
}

// Ping checks that the daemon still answers.
func (c *Client) Ping(ctx context.Context) error {
	return c.do(ctx, "ping", func(ctx context.Context, api *client.Client) error {
		_, err := api.Ping(ctx)
		return err
	})
}

func (c *Client) newAPI() (*client.Client, error) {
	host, err := client.ParseHostURL(c.endpoint)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{MaxIdleConnsPerHost: idleConnections, IdleConnTimeout: 30 * time.Second}
	if err := sockets.ConfigureTransport(transport, host.Scheme, host.Host); err != nil {
		return nil, err
	}
	return client.NewClientWithOpts(
		client.WithHTTPClient(&http.Client{Transport: transport, CheckRedirect: client.CheckRedirect}),
		client.WithHost(c.endpoint),
		client.WithAPIVersionNegotiation(),
		// A request is traced only as part of a CRI call. Our own polling would begin a trace every few seconds.
		client.WithTraceOptions(otelhttp.WithFilter(func(r *http.Request) bool { return trace.SpanContextFromContext(r.Context()).IsValid() })),
	)
}

// open makes a call with no deadline of its own, as a stream needs.
func open[T any](ctx context.Context, c *Client, operation string, request func(context.Context, *client.Client) (T, error)) (T, error) {
	conn := c.current.Load()
	if conn == nil {
		var none T
		return none, fmt.Errorf("not yet connected to Docker at %s: %w", c.endpoint, errdefs.ErrUnavailable)
	}
	start := time.Now()
	reply, err := request(ctx, conn.api)
	return reply, c.finish(ctx, operation, start, err)
}

// call makes a call that has the usual deadline.
func call[T any](ctx context.Context, c *Client, operation string, request func(context.Context, *client.Client) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	return open(ctx, c, operation, request)
}

// do is call for a request with no reply.
func (c *Client) do(ctx context.Context, operation string, request func(context.Context, *client.Client) error) error {
	_, err := call(ctx, c, operation, func(ctx context.Context, api *client.Client) (struct{}, error) {
		return struct{}{}, request(ctx, api)
	})
	return err
}

// finish reports a call to the observer and gives its error a kind.
func (c *Client) finish(ctx context.Context, operation string, start time.Time, err error) error {
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = fmt.Errorf("docker %s: %w", operation, context.Cause(ctx))
	case client.IsErrConnectionFailed(err):
		err = fmt.Errorf("docker %s: %w: %w", operation, err, errdefs.ErrUnavailable)
	default:
		err = fmt.Errorf("docker %s: %w", operation, err)
	}
	c.observe(operation, time.Since(start), err)
	return err
}

// Timeout is the time limit of a call.
func (c *Client) Timeout() time.Duration { return c.timeout }
