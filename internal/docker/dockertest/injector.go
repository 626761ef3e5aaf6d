package dockertest

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"
)

// An Action is what a fault does to a request.
type Action string

// The actions differ in whether the request takes effect, and in what its sender learns.
const (
	// Fail answers with an error; the request has no effect.
	Fail Action = "fail"
	// Hang holds the request until Lift. It has no effect if its sender gives up first.
	Hang Action = "hang"
	// Late holds the request until Lift. It then takes effect even if its sender has given up.
	Late Action = "late"
	// HoldReply lets the request take effect, and holds its reply until Lift, by when it may be stale.
	HoldReply Action = "hold-reply"
	// LoseReply lets the request take effect, and closes the connection in place of a reply.
	LoseReply Action = "lose-reply"
)

// A Fault picks requests and says what befalls them. Each selector that is set must match.
type Fault struct {
	Route string
	ID    string
	Match func(Request) bool
	// Nth picks only the nth matching request, counting from 1. Zero picks them all.
	Nth int
	Do  Action
	// Status is the code that Fail answers with. The default is 500.
	Status int
}

// An Injection is a Fault in force.
type Injection struct {
	fault    Fault
	injector *Injector
	seen     int
	first    Request
	hit      chan struct{}
	lifted   chan struct{}
	once     sync.Once
	pending  sync.WaitGroup
}

// Hit is closed once the fault has struck. For HoldReply and LoseReply that is after the effect.
func (i *Injection) Hit() <-chan struct{} { return i.hit }

// Struck returns the first request that the fault struck, if there is one yet.
func (i *Injection) Struck() (Request, bool) {
	select {
	case <-i.hit:
		return i.first, true
	default:
		return Request{}, false
	}
}

// Lift ends the fault, lets go of what it holds, and waits until Late requests have taken effect.
func (i *Injection) Lift() {
	in := i.injector
	in.mu.Lock()
	if at := slices.Index(in.injections, i); at >= 0 {
		in.injections = slices.Delete(in.injections, at, at+1)
		close(i.lifted)
	}
	in.mu.Unlock()
	i.pending.Wait()
}

// Injector counts requests and applies faults to them. Its zero value passes everything on.
type Injector struct {
	mu         sync.Mutex
	injections []*Injection
	counts     map[string]int
	streams    map[*eventStream]struct{}
	dropEvents bool
	eventDelay time.Duration
}

// Inject puts a fault in force until it is lifted. Of several that pick a request, the oldest wins.
func (in *Injector) Inject(fault Fault) *Injection {
	in.mu.Lock()
	defer in.mu.Unlock()
	injection := &Injection{fault: fault, injector: in, hit: make(chan struct{}), lifted: make(chan struct{})}
	in.injections = append(in.injections, injection)
	return injection
}

// Reset lifts every fault, and lets events flow again.
func (in *Injector) Reset() {
	in.mu.Lock()
	injections := slices.Clone(in.injections)
	in.dropEvents, in.eventDelay = false, 0
	in.mu.Unlock()
	for _, injection := range injections {
		injection.Lift()
	}
}

// Count is the number of requests so far on the given routes, or on all if none is given.
func (in *Injector) Count(routes ...string) int {
	total := 0
	for route, n := range in.Counts() {
		if len(routes) == 0 || slices.Contains(routes, route) {
			total += n
		}
	}
	return total
}

// Counts is the number of requests so far, by route.
func (in *Injector) Counts() map[string]int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return maps.Clone(in.counts)
}

// ResetCounts sets all counts to zero.
func (in *Injector) ResetCounts() {
	in.mu.Lock()
	defer in.mu.Unlock()
	clear(in.counts)
}

// pick counts a request and returns the fault that strikes it, or nil.
func (in *Injector) pick(request Request) *Injection {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.counts == nil {
		in.counts = map[string]int{}
	}
	in.counts[request.Route]++
	for _, i := range in.injections {
		f := i.fault
		if f.Route != "" && f.Route != request.Route || f.ID != "" && f.ID != request.ID || f.Match != nil && !f.Match(request) {
			continue
		}
		i.seen++
		if f.Nth == 0 || f.Nth == i.seen {
			i.pending.Add(1)
			return i
		}
	}
	return nil
}

// Wrap returns next with the Injector in front of it.
func (in *Injector) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request := parseRequest(r)
		if i := in.pick(request); i != nil && !i.strike(request, next, w, r) {
			return
		}
		if request.Route == Events {
			in.serveEvents(next, w, r)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// strike applies the fault, and reports whether the request is still to be served.
func (i *Injection) strike(request Request, next http.Handler, w http.ResponseWriter, r *http.Request) bool {
	defer i.pending.Done()
	// A server notices that its client has left only once it has read the body.
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	hit := func() { i.once.Do(func() { i.first = request; close(i.hit) }) }
	takeEffect := func() *httptest.ResponseRecorder {
		recorded := recorder{httptest.NewRecorder()}
		if request.Route != Events { // it has no effect, and no end
			next.ServeHTTP(recorded, r.WithContext(context.WithoutCancel(r.Context())))
		}
		return recorded.ResponseRecorder
	}
	awaitLift := func() {
		select {
		case <-i.lifted:
		case <-r.Context().Done():
			panic(http.ErrAbortHandler)
		}
	}

	switch i.fault.Do {
	case Fail:
		hit()
		replyError(w, refuse(cmp.Or(i.fault.Status, http.StatusInternalServerError), "injected failure of %s", request.Route))
	case Hang:
		hit()
		awaitLift()
		return true
	case Late:
		hit()
		<-i.lifted
		replay(takeEffect(), w)
	case HoldReply:
		recorded := takeEffect()
		hit()
		awaitLift()
		replay(recorded, w)
	case LoseReply:
		takeEffect()
		hit()
		panic(http.ErrAbortHandler)
	default:
		panic("dockertest: unknown action " + i.fault.Do)
	}
	return false
}

// recorder takes a reply that is not sent at once. A stream that is hijacked from it ends straight away.
type recorder struct{ *httptest.ResponseRecorder }

func (r recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	r.Code = http.StatusSwitchingProtocols
	near, far := net.Pipe()
	_ = far.Close()
	return near, bufio.NewReadWriter(bufio.NewReader(near), bufio.NewWriter(near)), nil
}

func replay(recorded *httptest.ResponseRecorder, w http.ResponseWriter) {
	if recorded.Code == http.StatusSwitchingProtocols {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), recorded.Header())
	w.WriteHeader(recorded.Code)
	_, _ = w.Write(recorded.Body.Bytes())
}
