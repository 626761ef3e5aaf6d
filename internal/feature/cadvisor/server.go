package cadvisor

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/dockshim/dockshim/internal/agent/stub"
	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/host/seclabel"
)

// A ttrpc frame starts with its payload's length, its stream's id, its type and its flags.
const (
	lengthAt, typeAt, flagsAt, headerSize = 0, 8, 9, 10
	requestType, responseType             = 1, 2
	maxPayload                            = 4 << 20
)

// A method takes an encoded request.
type method func(context.Context, []byte) (proto.Message, error)

func decoding[T any, Request interface {
	*T
	proto.Message
}, Reply proto.Message](handle func(context.Context, Request) (Reply, error)) method {
	return func(ctx context.Context, payload []byte) (proto.Message, error) {
		request := Request(new(T))
		if err := proto.Unmarshal(payload, request); err != nil {
			return nil, err
		}
		return handle(ctx, request)
	}
}

// server answers ttrpc's unary calls. containerd keeps a connection for each task, nearly always idle. The library's
// server would hold two goroutines and two buffers for each, and can't let go of one without closing it.
type server struct {
	methods  map[string]method
	listener net.Listener
	ctx      context.Context
	cancel   func()
	readers  sync.WaitGroup
	released calls.Map[*net.UnixConn, *os.File] // Copies that stay open.
}

// listen serves a socket, and copies of connections that were made to an earlier server, until release is called.
func listen(socket string, methods map[string]method, inherited []*os.File) (*server, error) {
	_ = os.Remove(socket) // An earlier daemon's.
	listener, err := seclabel.ListenAs(stub.Link, func() (*net.UnixListener, error) { return net.ListenUnix("unix", &net.UnixAddr{Name: socket}) })
	if err != nil {
		return nil, err
	}
	s := &server{methods: methods, listener: listener}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	for _, file := range inherited {
		conn, _ := net.FileConn(file) // If that fails, the task is dropped and made again.
		if conn, ok := conn.(*net.UnixConn); ok {
			s.readers.Go(func() { s.serve(conn) })
		}
	}
	s.readers.Go(func() {
		for s.ctx.Err() == nil {
			if conn, err := listener.AcceptUnix(); err == nil {
				s.readers.Go(func() { s.serve(conn) })
			} else if s.ctx.Err() == nil {
				time.Sleep(firstRetry) // It may be short of descriptors.
			}
		}
	})
	return s, nil
}

// release stops the server, and returns its connections, still open. Each request on them is either answered or unread.
func (s *server) release() []*os.File {
	s.cancel()
	_ = s.listener.Close()
	s.readers.Wait()
	return s.released.Values()
}

func (s *server) serve(conn *net.UnixConn) {
	defer conn.Close()
	defer context.AfterFunc(s.ctx, func() {
		_ = conn.SetReadDeadline(time.Now())
		_ = conn.SetWriteDeadline(time.Now().Add(silenceTimeout))
	})()
	var answers sync.WaitGroup
	defer answers.Wait()
	for {
		var header [headerSize]byte
		if n, err := io.ReadFull(conn, header[:]); n == 0 && errors.Is(err, os.ErrDeadlineExceeded) {
			file, err := conn.File()
			if err == nil {
				s.released.Set(conn, file)
			}
			return
		} else if err != nil || header[typeAt] != requestType || binary.BigEndian.Uint32(header[lengthAt:]) > maxPayload {
			return
		}
		request := make([]byte, binary.BigEndian.Uint32(header[lengthAt:]))
		if _, err := io.ReadFull(conn, request); err != nil {
			return
		}
		// A call needs a deep stack, which the reader would keep.
		answers.Go(func() {
			payload, err := s.call(request)
			response, _ := proto.Marshal(&ttrpc.Response{Status: status.Convert(err).Proto(), Payload: payload})
			binary.BigEndian.PutUint32(header[lengthAt:], uint32(len(response)))
			header[typeAt], header[flagsAt] = responseType, 0
			_, _ = conn.Write(append(header[:], response...)) // The reader notices a broken connection.
		})
	}
}

// call returns the encoded reply to an encoded request.
func (s *server) call(encoded []byte) ([]byte, error) {
	var request ttrpc.Request
	if err := proto.Unmarshal(encoded, &request); err != nil {
		return nil, err
	}
	name := request.GetService() + "/" + request.GetMethod()
	if s.methods[name] == nil {
		return nil, status.Errorf(codes.Unimplemented, "method %s", name)
	}
	reply, err := s.methods[name](s.ctx, request.GetPayload())
	if err != nil {
		return nil, err
	}
	return proto.Marshal(reply)
}
