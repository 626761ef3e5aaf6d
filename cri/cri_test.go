package cri

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/containerd/errdefs"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// scripted answers Version as the request tells it to.
type scripted struct {
	runtimeapi.UnimplementedRuntimeServiceServer
}

func (scripted) Version(_ context.Context, r *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	if r.GetVersion() == "panic" {
		panic("as asked")
	}
	return &runtimeapi.VersionResponse{}, map[string]error{
		"missing":   fmt.Errorf("pod: %w", errdefs.ErrNotFound),
		"late":      fmt.Errorf("exec: %w", context.DeadlineExceeded),
		"conflict":  errdefs.ErrConflict,
		"outage":    errors.Join(errdefs.ErrNotFound, errdefs.ErrUnavailable),
		"docker500": fmt.Errorf("pull: %w", errdefs.ErrInternal),
		"bad file":  fmt.Errorf("%w: %w", errdefs.ErrNotFound, errdefs.ErrInvalidArgument),
		"plain":     errors.New("no kind"),
	}[r.GetVersion()]
}

func TestErrorsAndPanicsBecomeCodes(t *testing.T) {
	endpoint := "unix://" + filepath.Join(t.TempDir(), "s")
	listener, err := Listen(t.Context(), endpoint)
	if err != nil {
		t.Fatal(err)
	}
	observed := make(chan string, 1)
	server := NewServer(func(method string, _ time.Duration, code codes.Code) { observed <- fmt.Sprint(method, " ", code) })
	runtimeapi.RegisterRuntimeServiceServer(server, scripted{})
	go func() { _ = server.Serve(t.Context(), listener) }()
	conn, err := grpc.NewClient(endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	client := runtimeapi.NewRuntimeServiceClient(conn)

	for script, want := range map[string]codes.Code{
		"": codes.OK, "missing": codes.NotFound, "late": codes.DeadlineExceeded, "conflict": codes.FailedPrecondition,
		"outage": codes.Unavailable, "plain": codes.Unknown, "panic": codes.Internal,
		"docker500": codes.Unknown, "bad file": codes.InvalidArgument,
	} {
		_, err := client.Version(t.Context(), &runtimeapi.VersionRequest{Version: script})
		if seen := <-observed; status.Code(err) != want || seen != "Version "+want.String() {
			t.Errorf("%q: got %v, observed %q, want %v", script, err, seen, want)
		}
	}
	_, err = client.Version(t.Context(), &runtimeapi.VersionRequest{Version: strings.Repeat("x", maxRequestBytes)})
	if status.Code(err) != codes.ResourceExhausted {
		t.Errorf("an oversized request: %v", err)
	}
}

func TestListenReplacesOnlyAStaleSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "s")
	first, err := Listen(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v, %v", info, err)
	}
	if _, err := Listen(t.Context(), path); err == nil || !strings.Contains(err.Error(), "already running") {
		t.Errorf("a live socket: %v", err)
	}

	if socket, ok := first.(*net.UnixListener); ok {
		socket.SetUnlinkOnClose(false) // As after a kill.
	}
	time.AfterFunc(50*time.Millisecond, func() { _ = first.Close() }) // A child held it for a moment.
	second, err := Listen(t.Context(), path)
	if err != nil {
		t.Fatalf("a stale socket: %v", err)
	}
	_ = second.Close()

	if err := os.WriteFile(path, []byte("precious"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, endpoint := range []string{path, "tcp://127.0.0.1:0", "unix://", "unix://@abstract", "fd://"} {
		if _, err := Listen(t.Context(), endpoint); err == nil {
			t.Errorf("%s was accepted", endpoint)
		}
	}
	if text, _ := os.ReadFile(path); string(text) != "precious" {
		t.Errorf("the file now holds %q", text)
	}
}
