package mirror

import (
	"cmp"
	"context"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/holder"
	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// A container's monitor saw its start and its exit, and Docker is only told of them, perhaps late or never. So the
// monitor's status is believed first. It is published without an inspect, since Docker holds a container's lock
// through all of a start and all of an exit.

// correct returns a container as Docker or a record has it, unless its monitor or the kernel knows better.
func (m *Mirror) correct(o *translate.Object) *translate.Object {
	if status, found := m.loadStatus(o.ID); found {
		return o.WithStatus(status)
	}
	// A reboot takes the statuses with it.
	if known := m.records.object(o.ID); known != nil && known.Monitored && known.Exited() && (!o.Running() || !exists(o.Pid)) {
		return o.WithExitOf(known)
	}
	return m.correctReason(m.exits.correctExit(o))
}

// loadStatus ends the run of a container whose monitor was killed. Nobody would read its output, or learn its exit code.
func (m *Mirror) loadStatus(id string) (_ control.Status, found bool) {
	status, found := m.statuses.Load(id)
	if !found || status.Ended() || control.Alive(status.MonitorPID) {
		return status, found
	}
	if last, _ := m.statuses.Load(id); last != status { // It may have saved the exit just before it left.
		return m.loadStatus(id)
	}
	if !killStray(id, status, "its monitor was killed") {
		status.FinishedAt, status.ExitLost = time.Now().UnixNano(), true
		_ = m.statuses.Add(id, status) // Or the next look finds the same.
	}
	return status, true
}

// killStray reports whether the container's process was still there. In a gVisor pod that is the whole sandbox.
func killStray(id string, status control.Status, why string) bool {
	if !holder.Alive(status.PID, cmp.Or(status.SandboxID, id)) {
		return false
	}
	klog.InfoS("Killing a container", "id", id, "reason", why)
	_ = unix.Kill(status.PID, unix.SIGKILL)
	return true
}

// hear brings one id up to date with its status alone.
func (m *Mirror) hear(id string) {
	defer m.showing.Hold(id)()
	if before := m.LastKnown().Get(id); before != nil {
		if status, found := m.loadStatus(id); found {
			m.show(id, before, before.WithStatus(status))
		}
	}
}

// checkMonitor finds an exit that no file has told of, as when a monitor is killed while containerd is away.
func (m *Mirror) checkMonitor(o *translate.Object) {
	if !exists(o.Pid) || !exists(o.MonitorPid) {
		go m.hear(o.ID)
	}
}

// followMonitors hears of each status as it is saved. Without it, each still shows with Docker's event or the next heartbeat.
func (m *Mirror) followMonitors(ctx context.Context) {
	for calls.Await(ctx, m.restored) && ctx.Err() == nil {
		if err := m.watchStatuses(ctx); err != nil {
			klog.V(4).InfoS("Cannot watch the monitors' statuses", "err", err)
			calls.Sleep(ctx, heartbeat)
		}
	}
}

// watchStatuses returns when the watch must be made again.
func (m *Mirror) watchStatuses(ctx context.Context) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer watcher.Close()
	if err := watcher.Add(string(m.statuses)); err != nil {
		return err
	}
	for _, o := range m.LastKnown() {
		if !o.Exited() {
			m.hear(o.ID)
		}
	}
	for {
		select {
		case event := <-watcher.Events:
			if event.Name == string(m.statuses) { // The folder itself has gone.
				return nil
			} else if event.Has(fsnotify.Create | fsnotify.Write) {
				go m.hear(filepath.Base(event.Name))
			}
		case err := <-watcher.Errors:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}

// await returns once done says so of a container, which is nil if it is gone.
func (m *Mirror) await(ctx context.Context, id string, done func(*translate.Object) bool) error {
	for poll := time.Tick(exitPoll); ; {
		changed := *m.published.Load()
		if done(m.LastKnown().Get(id)) {
			return nil
		}
		select {
		case <-changed:
		case <-poll:
			m.hear(id)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
