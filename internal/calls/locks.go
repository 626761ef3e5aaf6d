package calls

import (
	"context"
	"fmt"
	"math"
	"sync"

	"golang.org/x/sync/semaphore"
)

// LockMode is the weight that a holder takes of a lock.
type LockMode int64

// Any number of Shared holders exclude one Exclusive.
const (
	Shared    LockMode = 1
	Exclusive LockMode = math.MaxInt32
)

// Locks are readers-writer locks, one for each key, that honour contexts. Each exists only while it is wanted.
type Locks struct {
	mu    sync.Mutex
	byKey map[string]*lock
}

type lock struct {
	weight *semaphore.Weighted
	users  int
}

// Lock waits for a key's lock.
func (l *Locks) Lock(ctx context.Context, key string, mode LockMode) (unlock func(), _ error) {
	l.mu.Lock()
	held := l.byKey[key]
	if held == nil {
		if l.byKey == nil {
			l.byKey = map[string]*lock{}
		}
		held = &lock{weight: semaphore.NewWeighted(int64(Exclusive))}
		l.byKey[key] = held
	}
	held.users++
	l.mu.Unlock()
	if err := held.weight.Acquire(ctx, int64(mode)); err != nil {
		l.leave(key, held)
		return nil, fmt.Errorf("wait for another call on %s: %w", key, err)
	}
	return func() {
		held.weight.Release(int64(mode))
		l.leave(key, held)
	}, nil
}

func (l *Locks) leave(key string, held *lock) {
	l.mu.Lock()
	defer l.mu.Unlock()
	held.users--
	if held.users == 0 {
		delete(l.byKey, key)
	}
}

// With runs act under a key's lock.
func (l *Locks) With(ctx context.Context, key string, mode LockMode, act func() error) error {
	unlock, err := l.Lock(ctx, key, mode)
	if err != nil {
		return err
	}
	defer unlock()
	return act()
}

// Alone runs act under a key's exclusive lock, however long that takes to get.
func (l *Locks) Alone(key string, act func() error) error {
	return l.With(context.Background(), key, Exclusive, act)
}

// Wanted reports whether anyone holds a lock or waits for it.
func (l *Locks) Wanted(key string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byKey[key] != nil
}
