package shim

import (
	"context"
	"fmt"
	"math"
	"sync"

	"golang.org/x/sync/semaphore"
)

// lockMode is the weight that a holder takes of a lock.
type lockMode int64

const (
	shared    lockMode = 1
	exclusive lockMode = math.MaxInt32
)

// locks are readers-writer locks that honour contexts. Each exists only while it is wanted.
type locks struct {
	mu    sync.Mutex
	byKey map[string]*lock
}

type lock struct {
	weight *semaphore.Weighted
	users  int
}

func (l *locks) acquire(ctx context.Context, key string, mode lockMode) (release func(), err error) {
	l.mu.Lock()
	held := l.byKey[key]
	if held == nil {
		if l.byKey == nil {
			l.byKey = map[string]*lock{}
		}
		held = &lock{weight: semaphore.NewWeighted(int64(exclusive))}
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

// wanted reports whether anyone holds a lock or waits for it.
func (l *locks) wanted(key string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byKey[key] != nil
}
