//go:build linux

package monitor

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/oci"
)

// containerd runs a shim's program twice for each container, in its bundle: with `start` to learn where the
// shim listens, and with `delete` once the connection to it has closed. This is what ours does for a pod's container.

// Start returns the reply to `start`. The monitor runs already, and is left what it would have inherited from containerd.
func Start(home control.Home, folder oci.Folder, edits *oci.Edits, bundle string) ([]byte, error) {
	socket := home.Socket(edits.PodID)
	conn, err := new(net.Dialer).DialContext(context.Background(), "unix", socket)
	if err != nil { // containerd would keep trying for minutes.
		return nil, fmt.Errorf("sandbox %s has ended, or its monitor has, so its containers cannot start: %w", edits.PodID, err)
	}
	_ = conn.Close()
	namespace, address := filepath.Base(filepath.Dir(bundle)), []byte("unix://"+socket)
	err = folder.SaveInvocation(oci.Invocation{
		Root: filepath.Join("/run/containerd/runc", namespace), Bundle: bundle, PIDFile: filepath.Join(bundle, "init.pid"),
		Shim: os.Args[0], Events: os.Getenv("TTRPC_ADDRESS"), Namespace: namespace,
	})
	if err != nil {
		return nil, err
	}
	return address, os.WriteFile(filepath.Join(bundle, "address"), address, 0o600) // containerd 1 reads that when it restarts.
}

// Delete returns the reply to `delete`. If the monitor was killed, Docker takes the exit code from it.
func Delete(home control.Home, folder oci.Folder) ([]byte, error) {
	status, _ := home.Statuses().Load(folder.ID())
	reply := &taskapi.DeleteResponse{Pid: uint32(status.PID), ExitStatus: uint32(killedCode), ExitedAt: timestamppb.Now()}
	if status.Ended() && !status.ExitLost {
		reply.ExitStatus, reply.ExitedAt = uint32(status.ExitCode), timestamppb.New(time.Unix(0, status.FinishedAt))
	}
	// Most often the monitor has deleted the container already, and Docker is waiting for us.
	if r, err := openRuntime(folder); err == nil && (r.hasRecord() || !status.Ended()) {
		if err := r.deleteByForce(); err != nil {
			fmt.Fprintln(os.Stderr, err) // containerd logs it. A failure of ours would cost the exit code.
		}
	}
	return proto.Marshal(reply)
}
