package control

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"

	taskapi "github.com/containerd/containerd/api/runtime/task/v2"
	"github.com/containerd/ttrpc"
)

// Client is one connection to a monitor. Closing it cancels its calls there.
type Client struct {
	Control ControlService
	Task    taskapi.TTRPCTaskService

	conn *ttrpc.Client
}

// Listen replaces the socket of a monitor that has ended.
func Listen(socket string) (*net.UnixListener, error) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(socket), 0o700), os.Chmod(filepath.Dir(socket), 0o700), os.RemoveAll(socket)); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err := os.Chmod(socket, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Dial fails at once if the monitor has ended.
func Dial(ctx context.Context, socket string) (*Client, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	client := ttrpc.NewClient(conn)
	return &Client{NewControlClient(client), taskapi.NewTTRPCTaskClient(client), client}, nil
}

// Close ends the connection.
func (c *Client) Close() { _ = c.conn.Close() }
