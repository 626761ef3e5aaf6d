//go:build linux

package wrapper

import (
	"bufio"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/oci"
)

// atBarrier returns a created container, and the socket at which its start will ask.
func atBarrier(t *testing.T) (*rig, *net.UnixListener) {
	r := newRig(t)
	r.wantRun("create")
	r.write(r.bundle+"/init.pid", "4711")
	// A socket's path must be short.
	short, err := os.MkdirTemp("/tmp", "")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(short)) })
	r.home = control.Home(filepath.Join(short, "h"))
	must(t, os.Symlink(r.dir, string(r.home)))
	r.folder = r.home.Containers().Folder(containerID)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: r.folder.BarrierPath()})
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return r, listener
}

func TestAStartWaitsForDockshimsAnswer(t *testing.T) {
	for name, answer := range map[string]string{"open": oci.BarrierOpen, "refused": "a plugin said no", "dockshim is killed": ""} {
		t.Run(name, func(t *testing.T) {
			r, listener := atBarrier(t)
			start := r.call("start")
			must(t, start.Start())
			must(t, listener.SetDeadline(deadline()))
			conn, err := listener.Accept()
			must(t, err)
			pid, err := bufio.NewReader(conn).ReadString('\n')
			must(t, err)
			r.equal("the pid", pid, "4711\n")
			r.equal("what ran before the answer", r.recorded("command"), "")
			_, err = conn.Write([]byte(answer))
			must(t, err)
			must(t, conn.Close())
			if answer == oci.BarrierOpen {
				r.wantCommand(start, "gpu --all "+r.line("start"))
			} else {
				r.wantRefusal(start, "did not let the container run: "+answer)
			}
		})
	}
}

func TestABarrierThatNobodyAnswersStaysShut(t *testing.T) {
	r, listener := atBarrier(t)
	listener.SetUnlinkOnClose(false)
	must(t, listener.Close())
	r.wantRefusal(r.call("start"), "connection refused")
}
