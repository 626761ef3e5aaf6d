// Package calls holds what the owners of pods, containers and images all need to serve a CRI call:
// locks that honour deadlines, the undoing of a failed call, and ids given by a prefix.
package calls

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"k8s.io/klog/v2"
)

// undoTimeout bounds the clean-up after a failed call. What it leaves is listed, and the kubelet removes that in turn.
const undoTimeout = time.Minute

// UndoUnless cleans up after a call that has not set done, even if the call's own context is over.
// Defer it, so that it runs after a panic too.
func UndoUnless(ctx context.Context, done *bool, id string, cleanUp func(ctx context.Context, id string) error) {
	if *done {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	if err := cleanUp(ctx, id); err != nil {
		klog.ErrorS(err, "Cannot clean up after a failed call", "id", id)
	}
}

// Only returns the one match of an id's prefix, which came in the named field of a request.
func Only[T any](matches []T, kind, field, prefix string) (match T, err error) {
	switch {
	case prefix == "":
		return match, fmt.Errorf("%s: required: %w", field, errdefs.ErrInvalidArgument)
	case len(matches) == 0:
		return match, fmt.Errorf("%s %q: %w", kind, prefix, errdefs.ErrNotFound)
	case len(matches) > 1:
		return match, fmt.Errorf("%s: %q is the start of several ids: %w", field, prefix, errdefs.ErrInvalidArgument)
	}
	return matches[0], nil
}

// ForEach acts on all at once, and on each whatever becomes of the others.
func ForEach[T any](items []T, act func(T) error) error {
	errs := make([]error, len(items))
	var all sync.WaitGroup
	for i, item := range items {
		all.Go(func() { errs[i] = act(item) })
	}
	all.Wait()
	return errors.Join(errs...)
}

// IgnoreNotFound makes a stop or a removal idempotent.
func IgnoreNotFound(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

// Signal wakes the reader of a channel with room for one. It never blocks.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Sleep reports whether the time has passed before ctx ended.
func Sleep(ctx context.Context, period time.Duration) bool { return Await(ctx, time.After(period)) }

// Await reports whether a channel gave a value, or was closed, before ctx ended.
func Await[T any](ctx context.Context, signal <-chan T) bool {
	select {
	case <-signal:
		return true
	case <-ctx.Done():
		return false
	}
}

// IsClosed is for a channel that is never sent on.
func IsClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// Unfinished marks the pods or containers that calls are still making. Such a one may not have its id yet,
// so it is known by its owner and its creation time.
type Unfinished struct{ marks Map[mark, bool] }

type mark struct {
	owner     string
	createdAt int64
}

// Mark returns the function that takes the mark away.
func (u *Unfinished) Mark(owner string, createdAt int64) (finish func()) {
	u.marks.Set(mark{owner, createdAt}, true)
	return func() { u.marks.Delete(mark{owner, createdAt}) }
}

// Has reports whether there is such a mark.
func (u *Unfinished) Has(owner string, createdAt int64) bool {
	return u.marks.Get(mark{owner, createdAt})
}
