package logcopy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/containerd/errdefs"
	"k8s.io/klog/v2"
)

const (
	// batchDelay lets output pile up between passes, so that a busy container
	// costs one wake-up for many lines. The first line after a silence doesn't wait.
	batchDelay = 20 * time.Millisecond
	// retryDelay paces a tail that cannot write, or cannot watch its source.
	retryDelay = time.Second
)

var errStopped = fmt.Errorf("copying has stopped: %w", errdefs.ErrUnavailable)

// A tail copies one container's log. This file says when it runs; step.go says
// what it does.
type tail struct {
	Job
	logs *Logs

	following atomic.Bool // Follow has nothing left to do
	exited    atomic.Bool

	// news counts the wake-ups that no finished pass has covered. While there are any, one goroutine is in work.
	news atomic.Int64

	// lock guards the rest. It is a channel so that waiting can be cancelled.
	lock          chan struct{}
	stopped       bool
	cursor        cursor // how far the copy has come
	saved         cursor // what a restart would find
	inStateFolder bool   // saved was put there by this daemon, and is no mark
	lastMark      uint64 // the serial of the newest mark, or 0 if there is none
	loaded        bool
	saveFailed    bool     // and that was logged
	source        *os.File // the Docker file that the cursor is in, or nil
	output        *output  // the CRI file that the cursor is in, or nil
	kept          position // Docker's files before the one with this position may be emptied
	triesLeft     int      // to empty them; see empty.go
}

// wake has the tail make a pass soon.
func (t *tail) wake() {
	news := t.news.Add(1)
	if news == 1 {
		go t.work()
	}
}

// work makes passes until one is followed by no news.
func (t *tail) work() {
	failing := false
	for covered := t.news.Load(); covered > 0; covered = t.news.Add(-covered) {
		// Watch first, so that what is written during the pass is news.
		err := errors.Join(t.locked(context.Background(), t.watch), t.drain(context.Background()))
		if err == nil || errors.Is(err, errStopped) {
			failing = false
			time.Sleep(batchDelay)
			_ = t.locked(context.Background(), t.retryEmptying) // The next rotation tries again.
			continue
		}
		if !failing {
			klog.ErrorS(err, "Cannot follow a container's log; retrying every second", "container", t.ID)
		}
		failing = true
		time.Sleep(retryDelay)
		t.wake()
	}
}

func (t *tail) watch() error {
	if t.exited.Load() {
		return nil
	}
	return t.logs.watcher.watch(t)
}

// drain copies all that Docker has written. It lets go of the lock between
// steps, so that a container that never pauses cannot starve Reopen.
func (t *tail) drain(ctx context.Context) error {
	for more := true; more; {
		err := t.locked(ctx, func() (err error) {
			more, err = t.step()
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// stop saves the cursor and releases everything, for good.
func (t *tail) stop() {
	_ = t.locked(context.Background(), func() error { // fails only if already stopped
		t.checkpoint()
		t.release()
		t.stopped = true
		return nil
	})
}

// locked runs f with the tail to itself, and gives f's error a kind.
func (t *tail) locked(ctx context.Context, f func() error) error {
	select {
	case t.lock <- struct{}{}:
		defer func() { <-t.lock }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if t.stopped {
		return errStopped
	}
	switch err := f(); {
	case err == nil:
		return nil
	case isDiskFull(err):
		return fmt.Errorf("container log: %w: %w", err, errdefs.ErrResourceExhausted)
	default:
		return fmt.Errorf("container log: %w", err)
	}
}

func isDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
