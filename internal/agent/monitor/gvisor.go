//go:build linux

package monitor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	runc "github.com/containerd/go-runc"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

// A process in a gVisor sandbox is none of the node's, so it can't be our child. A run of runsc waits for each
// in our place, and signals go through runsc too.

// execPoll is the time between two looks at whether runsc has started a command.
const execPoll = 2 * time.Millisecond

// errWholeSandbox refuses what runsc would do to all of the pod.
var errWholeSandbox = status.Error(codes.Unimplemented, "a container in a gVisor pod cannot be paused or checkpointed by itself")

// startInGVisor adds a container to its pod's sandbox, and lets it run: runsc takes its pipes only at the start.
func (t *task) startInGVisor(w *wiring) (child, error) {
	r, children := t.runtime, &t.monitor.children
	if err := children.disown(); err != nil {
		return child{}, err
	}
	options := &runc.CreateOpts{PidFile: r.how.PIDFile}
	if w.console != nil {
		options.ConsoleSocket = w.console
	}
	err := t.call(func(ctx context.Context, client *runc.Runc) error {
		return client.Create(ctx, r.id, r.how.Bundle, options)
	})
	if err != nil {
		return child{}, errCreate(err)
	} else if err := r.folder.PassBarrier(r.how.PIDFile); err != nil {
		return child{}, err
	}
	err = t.call(func(_ context.Context, client *runc.Runc) error {
		cmd := command(client, "start", r.id)
		w.Set(cmd)
		return cmd.Run()
	})
	if err != nil {
		return child{}, errCreate(err)
	}
	waiter, err := r.awaitInGVisor(children)
	waiter.pid = r.edits.GVisor.PID
	return waiter, err
}

// awaitInGVisor starts the `runsc wait` that ends with the container, and prints its exit code.
func (r *runtime) awaitInGVisor(children *children) (waiter child, _ error) {
	printed, err := oci.MemoryFile(nil)
	if err != nil {
		return waiter, err
	}
	err = r.call(func(_ context.Context, client *runc.Runc) (err error) {
		client.ExtraArgs = append(client.ExtraArgs, "--log", os.DevNull) // The usual log is closed before runsc would open it.
		cmd := command(client, "wait", r.id)
		cmd.Stdout = printed
		waiter, err = children.start(cmd)
		return err
	})
	if err != nil {
		return waiter, errors.Join(err, printed.Close())
	}
	ended, exited := waiter.exited, make(chan exit, 1)
	go func() {
		defer printed.Close()
		e, result := <-ended, struct{ ExitStatus int32 }{killedCode} // It prints nothing if the whole sandbox was killed.
		text, _ := os.ReadFile(printed.Name())
		_ = json.Unmarshal(text, &result)
		exited <- exit{result.ExitStatus, e.at}
	}()
	waiter.exited = exited
	return waiter, nil
}

// execInGVisor starts a `runsc exec` that stays in the foreground, and ends as its command does.
func (m *monitor) execInGVisor(e *exec, w *wiring, pidFile string) (waiter child, _ error) {
	r := e.runtime
	described, err := oci.MemoryFile(e.spec)
	if err != nil {
		return waiter, err
	}
	defer described.Close()
	if err = cmp.Or(m.children.disown(), w.makeOwnTerminal(e.firstSize)); err != nil {
		return waiter, err
	}
	var pidInside int
	err = r.call(func(_ context.Context, client *runc.Runc) (err error) {
		cmd := command(client, "exec", "--process", described.Name(), "--internal-pid-file", pidFile, r.id)
		w.Set(cmd)
		// runsc passes on the signals of its own terminal, such as that of ctrl-c.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: e.terminal}
		if waiter, err = m.children.start(cmd); err == nil {
			pidInside, err = awaitPIDFile(pidFile, waiter)
		}
		return err
	})
	if err != nil {
		return waiter, refusalError{err}
	}
	signalWaiter := waiter.signal
	waiter.signal = func(signal unix.Signal) (sent bool, _ error) {
		if running, _ := signalWaiter(0); !running {
			return false, nil
		}
		return true, m.children.run(func() error {
			return r.call(func(_ context.Context, client *runc.Runc) error {
				return command(client, "kill", "--pid", strconv.Itoa(pidInside), r.id, fmt.Sprint(int(signal))).Run()
			})
		})
	}
	return waiter, nil
}

// awaitPIDFile fails if its writer ends without having written it.
func awaitPIDFile(path string, writer child) (int, error) {
	for ; ; time.Sleep(execPoll) {
		running, _ := writer.signal(0)
		if pid, err := runc.ReadPidFile(path); err == nil {
			return pid, nil
		} else if !running {
			return 0, errors.New("runsc could not start the command")
		}
	}
}
