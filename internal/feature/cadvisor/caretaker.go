package cadvisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/stub"
)

// What becomes of the tasks when the daemon stops.
//
// Dropping a node's tasks keeps containerd busy for a second or more, and the next start waits for containerd.
// So a caretaker process holds their connections for a moment, and hands them to the next daemon. If none comes, it
// parks the records: the next runtime may never make their tasks again. Removing them instead would leave the
// containers nameless to a kubelet that restarts along with a later dockshim.

const (
	caretakerName  = "dockshim-caretaker"
	handoverSocket = stub.Dir + "/handover.sock"
	// handoverTimeout is how long the caretaker waits for the next daemon. No task answers meanwhile.
	handoverTimeout = 5 * time.Second
	// leaveTimeout bounds each thing that a stopping daemon asks of containerd, and parkTimeout the caretaker's work.
	leaveTimeout, parkTimeout = 2 * time.Second, 10 * time.Second
)

// The descriptors that a caretaker is started with.
const (
	lockFD = 3 + iota
	listenerFD
	firstTaskFD
)

// leave ends the work on one containerd. It has a caretaker take over if ctx has ended, and else parks the records itself.
func (k *Keeper) leave(ctx context.Context, daemon *containerd, tasks *server, lock *os.File) {
	if daemon.ready() {
		eachRecord(context.Background(), daemon, leaveTimeout, func(ctx context.Context, id string) error {
			if e, wanted := k.entries.get(id); !wanted || e.Phase == Ended {
				return daemon.remove(ctx, id)
			}
			return nil
		})
	}
	connections := tasks.release()
	defer closeAll(connections)
	if ctx.Err() != nil && len(connections) > 0 {
		err := k.startCaretaker(daemon.socket, lock, connections)
		if err == nil {
			return
		}
		klog.ErrorS(err, "Cannot keep the tasks for the kubelet's cAdvisor until the next start")
	}
	if daemon.ready() {
		park(context.Background(), daemon, leaveTimeout)
	}
}

func (k *Keeper) startCaretaker(socket string, lock *os.File, connections []*os.File) error {
	// It runs from a copy, or an operator's cp over the stopped daemon's file would fail with "text file busy".
	program := filepath.Join(k.scratch, caretakerName)
	defer os.Remove(program)
	if err := copySelf(program); err != nil {
		return err
	}
	_ = os.Remove(handoverSocket)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: handoverSocket})
	if err != nil {
		return err
	}
	defer listener.Close()
	listener.SetUnlinkOnClose(false)
	listening, err := listener.File()
	if err != nil {
		return err
	}
	defer listening.Close()
	caretaker := exec.Cmd{
		Path: program, Args: []string{caretakerName, socket, strconv.Itoa(len(connections))}, Dir: "/", Stderr: os.Stderr,
		ExtraFiles: append([]*os.File{lock, listening}, connections...), SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	return caretaker.Start()
}

func copySelf(to string) error {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	file, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, self)
	return errors.Join(err, file.Close())
}

// CaretakerMain plays the caretaker and exits, if this process was started as one. Otherwise it returns.
func CaretakerMain() {
	if len(os.Args) != 3 || os.Args[0] != caretakerName {
		return
	}
	tasks, err := strconv.Atoi(os.Args[2])
	if err == nil {
		err = takeCare(os.Args[1], tasks)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, caretakerName+":", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func takeCare(socket string, tasks int) error {
	listener, err := net.FileListener(os.NewFile(listenerFD, handoverSocket))
	if err != nil {
		return err
	}
	// The next daemon may come at any time. It cuts the parking short, and undoes it.
	awaited, arrived := context.WithCancel(context.Background())
	successor := make(chan net.Conn, 1)
	go func() {
		defer arrived()
		if conn, err := listener.Accept(); err == nil {
			successor <- conn
		}
	}()
	select {
	case <-awaited.Done():
	case <-time.After(handoverTimeout):
		daemon, err := dial(socket)
		if err != nil {
			return err
		}
		park(awaited, daemon, parkTimeout)
	}
	_ = unix.Close(lockFD) // The next daemon asks for the lock as soon as our socket closes.
	select {
	case conn := <-successor:
		return handOver(conn.(*net.UnixConn), firstTaskFD, tasks)
	default:
		return nil
	}
}

func handOver(to *net.UnixConn, firstFD, count int) (err error) {
	_ = to.SetDeadline(time.Now().Add(handoverTimeout))
	for fd := firstFD; fd < firstFD+count && err == nil; fd++ {
		_, _, err = to.WriteMsgUnix([]byte{0}, unix.UnixRights(fd), nil)
	}
	return err
}

// takeOver returns the connections that a caretaker holds, if there is one. Any that is lost only costs a new task.
func takeOver(socket string) (connections []*os.File) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return nil
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(parkTimeout + handoverTimeout))
	for control := make([]byte, unix.CmsgSpace(4)); ; {
		n, size, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
		if err != nil || n == 0 {
			return connections
		}
		messages, _ := unix.ParseSocketControlMessage(control[:size])
		for _, message := range messages {
			fds, _ := unix.ParseUnixRights(&message)
			for _, fd := range fds {
				connections = append(connections, os.NewFile(uintptr(fd), "task"))
			}
		}
	}
}

// park marks the records as having no task.
func park(ctx context.Context, daemon *containerd, limit time.Duration) {
	eachRecord(ctx, daemon, limit, func(ctx context.Context, id string) error {
		return unless(codes.NotFound, daemon.setSpec(ctx, id, parkedSpec))
	})
}

// eachRecord does something to each of our records, until parent ends or the limit has passed.
func eachRecord(parent context.Context, daemon *containerd, limit time.Duration, do func(ctx context.Context, id string) error) {
	// A change that was cut short could still take effect, after the next daemon has looked.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(parent), limit)
	defer cancel()
	ctx, cancel = scope(ctx)
	defer cancel()
	listing, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(parent, cancel)()
	ids, err := daemon.list(listing)
	var workers errgroup.Group
	workers.SetLimit(sweepWorkers)
	for _, id := range ids {
		workers.Go(func() error {
			if parent.Err() != nil {
				return nil
			}
			return do(ctx, id)
		})
	}
	if err = errors.Join(err, workers.Wait()); err != nil && parent.Err() == nil {
		klog.ErrorS(err, "Cannot leave all records for the kubelet's cAdvisor in order")
	}
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
