//go:build linux

package gvisor

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net"
	"path/filepath"
	"strconv"
	"time"
)

// What the node's kernel can't see or reach is asked of runsc.

// askTimeout ends a question to a sandbox that hangs.
const askTimeout = 5 * time.Second

// Usage is what gVisor counts for one container.
type Usage struct{ CPUNanos, MemoryBytes, Processes uint64 }

// Usage fails for a container that doesn't run.
func (s Sandbox) Usage(containerID string) (Usage, error) {
	ctx, cancel := context.WithTimeout(context.Background(), askTimeout)
	defer cancel()
	var event struct {
		Data struct {
			CPU    struct{ Usage struct{ Total uint64 } }
			Memory struct{ Usage struct{ Usage uint64 } }
			Pids   struct{ Current uint64 }
		}
	}
	text, err := s.run(ctx, "events", "--stats", containerID)
	if err == nil {
		err = json.Unmarshal(text, &event)
	}
	return Usage{event.Data.CPU.Usage.Total, event.Data.Memory.Usage.Usage, event.Data.Pids.Current}, err
}

// Dial connects to a port on the sandbox's own loopback interface. runsc calls us back, and hands that connection to the sandbox.
func (s Sandbox) Dial(ctx context.Context, port int) (*net.UnixConn, error) {
	path := filepath.Join(s.Root(), rand.Text())
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	if _, err := s.run(ctx, "port-forward", "--stream", path, s.ID(), strconv.Itoa(port)); err != nil {
		return nil, err
	}
	if err := listener.SetDeadline(time.Now().Add(askTimeout)); err != nil {
		return nil, err
	}
	return listener.AcceptUnix()
}
