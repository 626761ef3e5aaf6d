package monitored

import (
	"context"
	"errors"
	"fmt"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v2"
	"github.com/containerd/errdefs"
	"github.com/moby/sys/signal"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/crilog"
	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// Start has Docker start the container, which comes to the monitor by way of containerd.
func (l *Launcher) Start(ctx context.Context, c *container.Container, start container.Start) error {
	// 1. See that the monitor will find the edits, and can write the log. After a failure in Docker, a start can't be repeated.
	edits, err := l.edits.load(c.ID)
	if err != nil {
		return err
	}
	if edits.Monitor != nil && edits.Monitor.LogPath != "" {
		log, err := crilog.Create(edits.Monitor.LogPath)
		if err != nil {
			return err
		}
		_ = log.Close()
	}
	// 2. See that the pod has a monitor.
	if err := l.monitors.Ensure(ctx, c.PodID, start.Pod.Holder.Pid); err != nil {
		return err
	}
	// 3. Be ready to be asked, once the container has a process, whether its program may run.
	folder := l.edits.live.Folder(c.ID)
	stopAnswering, err := answerAtBarrier(folder, start.Barrier)
	if err != nil {
		return err
	}
	// 4. Start it.
	err = l.docker.Start(ctx, c.ID)
	if translate.IsLogDriverFailure(err) {
		l.driverFailedAt.Store(time.Now().UnixNano())
		klog.ErrorS(err, "Docker's log driver failed a start, so new containers get the local one for a while", "for", driverRest)
	} else if err != nil && !folder.WasInvoked() {
		l.unreached()
	}
	return stopAnswering(err)
}

// Signal goes straight to the monitor, so a container can be stopped while containerd is away.
func (l *Launcher) Signal(ctx context.Context, c *container.Container, name string) error {
	if !c.Monitored { // Its start may be under way, and Docker waits for that.
		return l.plain.Signal(ctx, c, name)
	}
	number, err := signal.ParseSignal(name)
	if err != nil {
		return fmt.Errorf("%w: %w", err, errdefs.ErrInvalidArgument)
	}
	err = l.ask(ctx, c, func(monitor *control.Client) error {
		_, err := monitor.Task.Kill(ctx, &taskapi.KillRequest{ID: c.ID, Signal: uint32(number)})
		return err
	})
	if errors.Is(err, errNoMonitor) || status.Code(err) == codes.NotFound { // It has ended, or ends with its monitor.
		return nil
	}
	return err
}

// ReopenLog has the monitor start a new file.
func (l *Launcher) ReopenLog(ctx context.Context, c *container.Container) error {
	err := l.ask(ctx, c, func(monitor *control.Client) error {
		_, err := monitor.Control.ReopenLog(ctx, &control.LogRequest{ContainerId: c.ID})
		return err
	})
	switch {
	case status.Code(err) == codes.NotFound && !c.ProcessEnded(): // It has closed its output, so its log is whole.
		return reopenFinished(c.Record.GetLogPath())
	case status.Code(err) == codes.NotFound || errors.Is(err, errNoMonitor):
		return fmt.Errorf("container %s is not running: %w", c.ID, errdefs.ErrFailedPrecondition)
	}
	return err
}

// reopenFinished makes the file that the kubelet expects of a running container.
func reopenFinished(path string) error {
	log, err := crilog.Create(path)
	if err != nil {
		return err
	}
	return log.Close()
}

// FinishLog returns once the log of an exited container is whole. It is for one whose parent is not the monitor.
func (l *Launcher) FinishLog(ctx context.Context, c *container.Container) error {
	monitor, err := control.Dial(ctx, l.monitors.home.Socket(c.PodID))
	if err != nil {
		return nil // The monitor stays until each log is whole.
	}
	defer monitor.Close()
	_, err = monitor.Control.FinishLog(ctx, &control.LogRequest{ContainerId: c.ID})
	return err
}

// ask is for what only the monitor that started a container can do.
func (l *Launcher) ask(ctx context.Context, c *container.Container, call func(*control.Client) error) error {
	monitor, err := l.monitors.find(ctx, c.PodID)
	if err != nil {
		return err
	}
	defer monitor.Close()
	return call(monitor)
}
