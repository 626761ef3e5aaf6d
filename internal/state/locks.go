package state

import (
	"context"
	"fmt"
	"math"
	"sync"

	"golang.org/x/sync/semaphore"
)

// LockMode is the weight that a holder takes of a lock.
type LockMode int64

// The modes.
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

// Acquire waits for a key's lock.
func (l *Locks) Acquire(ctx context.Context, key string, mode LockMode) (release func(), err error) {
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

	leave := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if held.users--; held.users == 0 {
			delete(l.byKey, key)
		}
	}
	if err := held.weight.Acquire(ctx, int64(mode)); err != nil {
		leave()
		return nil, fmt.Errorf("wait for another call on %s: %w", key, err)
	}
	return func() {
		held.weight.Release(int64(mode))
		leave()
	}, nil
}

// Wanted reports whether anyone holds a lock or waits for it.
func (l *Locks) Wanted(key string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byKey[key] != nil
}

// Lock takes a key's lock alone, however long that takes.
func (l *Locks) Lock(key string) (unlock func()) {
	unlock, _ = l.Acquire(context.Background(), key, Exclusive) // Only a context can fail it.
	return unlock
}
