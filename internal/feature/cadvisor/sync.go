package cadvisor

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
)

// How containerd is brought into line with the entries.

const (
	firstRetry, lastRetry = 100 * time.Millisecond, time.Minute
	// sweepInterval is for what nothing tells us of, such as a record that was deleted by hand.
	sweepInterval = 10 * time.Minute
	sweepWorkers  = 2
)

// syncSoon leaves to the next sweep what it can't do.
func (k *Keeper) syncSoon(id string) {
	switch s := k.session.Load(); {
	case s == nil:
	case k.stalled.Load() && !s.daemon.ready(): // Calls that wait for an absent containerd would pile up.
		calls.Signal(k.sweepWanted)
	default:
		go func() {
			if err := k.sync(s, id); err != nil {
				calls.Signal(k.sweepWanted)
			}
		}()
	}
}

// sync makes or removes one id's record and task.
func (k *Keeper) sync(s *session, id string) error {
	ctx, cancel := scope(s.ctx)
	defer cancel()
	return k.locks.With(ctx, id, calls.Exclusive, func() error {
		record, err := s.daemon.find(ctx, id)
		e, wanted := k.entries.get(id)
		switch {
		case errors.Is(err, errForeign):
			if wanted {
				e.recorded.set()
			}
			return nil
		case err != nil:
			return err
		case !wanted && record == nil:
			return nil
		case !wanted:
			return s.daemon.remove(ctx, id)
		}
		defer e.recorded.set()
		if record == nil {
			err = s.daemon.createRecord(ctx, e.Entry)
		} else if string(record.GetSpec().GetValue()) != liveSpec {
			err = s.daemon.setSpec(ctx, id, liveSpec) // containerd gives a parked record no task.
		}
		if err != nil {
			return err
		}
		k.stalled.Store(false)
		if !k.tasksFail.Load() {
			e.recorded.set()
		}
		return k.ensureTask(ctx, s, id)
	})
}

// ensureTask withdraws the record if containerd refuses it a task.
func (k *Keeper) ensureTask(ctx context.Context, s *session, id string) error {
	err := s.daemon.createTask(ctx, id)
	switch {
	case err == nil:
		k.tasksFail.Store(false)
	case status.Code(err) == codes.AlreadyExists:
		// If it isn't connected to us, it is deleted or an earlier daemon's, and containerd is about to drop it.
		if !k.tasks.serves(id) {
			s.daemon.pingTask(ctx, id)
		}
		if k.tasks.serves(id) {
			return nil
		}
	case !unanswered(err):
		k.tasksFail.Store(true)
		return errors.Join(err, s.daemon.remove(ctx, id))
	}
	return err
}

func (k *Keeper) sweepLoop(s *session) {
	for retry := firstRetry; ; {
		next, wanted := sweepInterval, k.sweepWanted
		if err := k.sweep(s); err == nil {
			retry = firstRetry
		} else if s.ctx.Err() == nil {
			// The first failures are the usual ones of a restart.
			if retry > time.Second || status.Code(err) == codes.DeadlineExceeded {
				klog.ErrorS(err, "Cannot keep records for the kubelet's cAdvisor", "containerd", s.daemon.socket)
			}
			next, retry = retry, min(2*retry, lastRetry)
			if k.tasksFail.Load() {
				wanted = nil // Each new container would ask for another sweep that fails.
			}
		}
		select {
		case <-s.ctx.Done():
			return
		case <-wanted:
		case <-time.After(next):
		}
	}
}

// sweep syncs every entry and every record of ours. What is about to start comes first.
func (k *Keeper) sweep(s *session) error {
	ctx, cancel := scope(s.ctx)
	defer cancel()
	recorded, err := s.daemon.list(ctx)
	if err != nil {
		return err
	}
	k.stalled.Store(false)
	leftovers := slices.DeleteFunc(recorded, func(id string) bool {
		e, wanted := k.entries.get(id)
		return wanted && e.Phase != Ended
	})
	var workers errgroup.Group
	workers.SetLimit(sweepWorkers)
	for _, id := range slices.Concat(k.entries.in(Created), k.entries.in(Running), leftovers) {
		workers.Go(func() error { return k.sync(s, id) })
	}
	return workers.Wait()
}
