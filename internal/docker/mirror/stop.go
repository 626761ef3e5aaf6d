package mirror

import (
	"cmp"
	"context"
	"time"

	"github.com/containerd/errdefs"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// Docker's own stop signals a container at each call, and goes on to kill it after its caller has given up.
// Many programs take a second signal to mean "quit now". So we time the grace period ourselves, as containerd
// does: each run gets one signal, each call has its own deadline, and a call that is cancelled kills nothing.

const resendDelay = 2 * time.Second

// stops is safe for concurrent use.
type stops struct {
	signalling calls.Locks              // By id.
	signalled  calls.Map[string, int64] // From an id to the start time of the run that has had its stop signal.
}

// SendSignal takes a name as Docker spells it. Unless a monitor tells the container's exit, it waits for that after a KILL.
type SendSignal func(ctx context.Context, signal string) error

// Stop ends a container, at once or after a grace period. One that has exited or is gone is no error.
func (m *Mirror) Stop(ctx context.Context, id string, grace time.Duration, send SendSignal) error {
	// 1. Ask it to stop, and give it time.
	o, err := m.settled(ctx, id)
	if err == nil && grace > 0 && o != nil && !o.Exited() {
		if err = m.askToStop(ctx, id, grace, send); err == nil {
			o, err = m.settled(ctx, id)
		}
	}
	if err != nil || o == nil || o.Exited() {
		return err
	}
	// 2. Kill it.
	if o.Monitored {
		if err := send(ctx, "KILL"); err != nil {
			return err
		}
		return m.await(ctx, id, func(now *translate.Object) bool { return now == nil || now.Exited() || now.StartedAt != o.StartedAt })
	}
	// The closer we time the end of its process, the surer we can tell a real exit code from one made up.
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	go func() {
		for calls.Sleep(watching, exitPoll) && !m.exits.processGone(o) {
		}
	}()
	return m.after(ctx, id, send(ctx, "KILL"))
}

// settled returns a container once the mirror and the kernel agree on whether it runs.
// Told to kill what has ended already, Docker might make up the exit code.
func (m *Mirror) settled(ctx context.Context, id string) (o *translate.Object, err error) {
	o = m.LastKnown().Get(id)
	for delay := time.Duration(0); err == nil && o != nil && m.exits.processGone(o); delay = exitPoll {
		calls.Sleep(ctx, delay)
		o, err = m.Refresh(ctx, id)
	}
	return o, err
}

// askToStop returns when the container has ended, or its grace period has. A signal that Docker fails to
// send is tried again meanwhile, and never spares the container its kill.
func (m *Mirror) askToStop(ctx context.Context, id string, grace time.Duration, signal SendSignal) error {
	sent := make(chan error, 1)
	// The signal outlives a cancelled call, or the next call could not tell whether it was sent.
	send := func() { sent <- m.signalOnce(context.WithoutCancel(ctx), id, signal) }
	go send()
	var over, resend <-chan time.Time
	for poll := time.Tick(exitPoll); ; {
		changed := *m.published.Load()
		o := m.LastKnown().Get(id)
		if over != nil && (o == nil || !o.Running() || m.exits.processGone(o)) {
			return nil
		}
		select {
		case err := <-sent:
			over = cmp.Or(over, time.After(grace))
			if err != nil {
				klog.ErrorS(err, "Cannot send a container its stop signal", "id", id)
				resend = time.After(resendDelay)
			}
		case <-resend:
			go send()
		case <-over:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-changed:
		case <-poll:
		}
	}
}

func (m *Mirror) signalOnce(ctx context.Context, id string, send SendSignal) (err error) {
	defer m.stops.signalling.Hold(id)()
	o := m.LastKnown().Get(id)
	if o != nil && (o.Unconfirmed || o.NeverStarted()) { // Its signal is unknown, or it may be starting.
		o, err = m.Refresh(ctx, id)
	}
	if err != nil || o == nil || !o.Running() || m.stops.signalled.Get(id) == o.StartedAt {
		return err
	}
	m.stops.signalled.Set(id, o.StartedAt)
	err = send(ctx, cmp.Or(o.StopSignal, "TERM"))
	if errdefs.IsInvalidArgument(err) { // Its image names a signal that doesn't exist.
		err = send(ctx, "TERM")
	}
	if err != nil {
		m.stops.signalled.Delete(id)
	}
	return err
}
