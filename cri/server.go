// Package cri is the gRPC edge of a CRI runtime: its socket, and what happens around every call.
//
// Each call is timed and logged, and a panic fails only that call. Services return plain errors
// with an errdefs kind, which one table turns into gRPC codes. Requests and replies are never
// logged, as they hold secrets.
package cri

import (
	"context"
	"fmt"
	"net"
	"path"
	"runtime/debug"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"
)

const (
	// maxRequestBytes is the most that the kubelet itself accepts in a message.
	maxRequestBytes = 16 << 20
	// drainTime is how long calls under way get to finish at shutdown. It is safe to cut any short.
	drainTime = 3 * time.Second
)

// Observer is told of each finished call, by the method's short name.
type Observer func(method string, took time.Duration, code codes.Code)

// Server serves the services that are registered with it before Serve.
type Server struct {
	grpc    *grpc.Server
	observe Observer
	trims   []*time.Timer
}

// NewServer takes an observer, which may be nil, and any further options for gRPC.
func NewServer(observe Observer, options ...grpc.ServerOption) *Server {
	s := &Server{observe: observe, trims: newTrimTimers()}
	s.grpc = grpc.NewServer(append(options,
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (reply any, err error) {
			err = s.intercept(info.FullMethod, func() (err error) {
				reply, err = handle(ctx, request)
				return err
			})
			return reply, err
		}),
		grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return s.intercept(info.FullMethod, func() error { return handle(service, stream) })
		}),
	)...)
	return s
}

// RegisterService implements grpc.ServiceRegistrar.
func (s *Server) RegisterService(description *grpc.ServiceDesc, service any) {
	s.grpc.RegisterService(description, service)
}

// Serve answers calls until ctx ends, and closes the listener.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	failed := make(chan error, 1)
	go func() { failed <- s.grpc.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	drained := make(chan struct{})
	go func() {
		s.grpc.GracefulStop()
		close(drained)
	}()
	select {
	case <-drained:
	case <-time.After(drainTime):
		go s.grpc.Stop() // It would wait, with GracefulStop, for a call that ignores its context.
	}
	return nil
}

func (s *Server) intercept(fullMethod string, call func() error) (err error) {
	method, start := path.Base(fullMethod), time.Now()
	defer s.trimIfLarge(allocatedBytes())
	defer func() {
		if cause := recover(); cause != nil {
			klog.ErrorS(nil, "Call panicked", "method", method, "cause", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("%s panicked: %v: %w", method, cause, errPanic)
		}
		err = withCode(err)
		took, code := time.Since(start), status.Code(err)
		if s.observe != nil {
			s.observe(method, took, code)
		}
		switch code {
		case codes.OK:
			klog.V(4).InfoS("Call done", "method", method, "took", took)
		case codes.NotFound, codes.Unavailable, codes.Canceled, codes.Unimplemented:
			// Polling meets these in the normal course of things, and an outage is logged once elsewhere.
			klog.V(2).InfoS("Call failed", "method", method, "took", took, "err", err)
		default:
			klog.ErrorS(err, "Call failed", "method", method, "took", took)
		}
	}()
	return call()
}
