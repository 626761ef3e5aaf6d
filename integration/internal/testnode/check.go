package testnode

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Timeout is how long a wait lasts before it fails. Only failures take that long, so it suits a busy machine.
// Tests in an emulated guest raise it before they begin.
var Timeout = 2 * time.Minute

// T is the part of testing.TB that the helpers use. Node.Run provides one to programs that aren't tests.
type T interface {
	Cleanup(f func())
	Context() context.Context
	Errorf(format string, args ...any)
	Failed() bool
	Fatalf(format string, args ...any)
	Helper()
	Logf(format string, args ...any)
	Name() string
}

// Must ends the test if there was an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Equal fails the test, which goes on, unless the named thing is as wanted.
func Equal[V comparable](t T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// Contains fails the test, which goes on, unless the named text holds each of the parts.
func Contains(t T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%s", what, part, text)
		}
	}
}

// Is returns nil if the named thing is as wanted, for use with Eventually.
func Is[V comparable](what string, got, want V) error {
	if got != want {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	return nil
}

// WantCode ends the test unless err has the gRPC code, and a message that holds each of the words.
func WantCode(t T, err error, code codes.Code, words ...string) {
	t.Helper()
	if status.Code(err) != code {
		t.Fatalf("got %v, want code %v", err, code)
	}
	for _, word := range words {
		if !strings.Contains(status.Convert(err).Message(), word) {
			t.Fatalf("%v: the message doesn't mention %q", err, word)
		}
	}
}

// Eventually calls check until it returns nil, and ends the test with its last error when Timeout runs out.
func Eventually(t T, check func() error) {
	t.Helper()
	Within(t, Timeout, check)
}

// Within is Eventually with a limit of the caller's.
func Within(t T, limit time.Duration, check func() error) {
	t.Helper()
	for start := time.Now(); ; {
		err := check()
		if err == nil {
			return
		}
		waited := time.Since(start)
		if waited > limit {
			t.Fatalf("after %v: %v", limit, err)
		}
		time.Sleep(min(10*time.Millisecond+waited/10, time.Second))
	}
}

// program is the T of code that runs outside any test.
type program struct {
	cleanups []func()
	failed   bool
}

// RunProgram runs main and then its cleanups, and exits.
func RunProgram(main func(T)) {
	p := &program{}
	p.step(func() { main(p) })
	for _, cleanup := range slices.Backward(p.cleanups) {
		p.step(cleanup)
	}
	if p.failed {
		os.Exit(1)
	}
	os.Exit(0)
}

// step gives f a goroutine for Fatalf to end.
func (p *program) step(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

func (p *program) Cleanup(f func())       { p.cleanups = append(p.cleanups, f) }
func (*program) Context() context.Context { return context.Background() }
func (p *program) Failed() bool           { return p.failed }
func (*program) Helper()                  {}
func (*program) Name() string             { return "main" }

func (*program) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (p *program) Errorf(format string, args ...any) {
	p.Logf(format, args...)
	p.failed = true
}

func (p *program) Fatalf(format string, args ...any) {
	p.Errorf(format, args...)
	runtime.Goexit()
}
