package dockertest

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"path/filepath"
	"testing"
)

// Proxy stands in front of a real Engine and applies an Injector's faults to what passes.
type Proxy struct {
	*Injector
	socket string
}

// NewProxy serves a socket in dir that leads to the Engine at upstream, until the test ends.
// While that Engine is down, the Proxy closes each connection unanswered.
func NewProxy(tb testing.TB, injector *Injector, dir, upstream string) *Proxy {
	tb.Helper()
	transport := socketTransport(upstream)
	transport.DisableKeepAlives = true // no idle connection may outlive a restart of the Engine
	p := &Proxy{injector, filepath.Join(dir, "proxy.sock")}
	server, err := serve(p.socket, injector.Wrap(&httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "docker" },
		Transport:    transport,
		ErrorLog:     log.New(io.Discard, "", 0),
		ErrorHandler: abort,
	}))
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = server.Close() })
	return p
}

// Endpoint is the Proxy's address, as --docker-endpoint takes it.
func (p *Proxy) Endpoint() string { return "unix://" + p.socket }

func abort(w http.ResponseWriter, _ *http.Request, _ error) {
	if recorded, ok := w.(recorder); ok {
		recorded.Code = http.StatusSwitchingProtocols // replay then closes the connection
		return
	}
	panic(http.ErrAbortHandler)
}

func socketTransport(socket string) *http.Transport {
	return &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "unix", socket)
	}}
}
