package calls

import (
	"cmp"
	"context"
	"fmt"
	"math"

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
type Locks struct{ byKey Map[string, *lock] }

type lock struct {
	weight *semaphore.Weighted
	users  int
}

// Lock waits for a key's lock.
func (l *Locks) Lock(ctx context.Context, key string, mode LockMode) (unlock func(), _ error) {
	held := l.addUsers(key, 1)
	if err := held.weight.Acquire(ctx, int64(mode)); err != nil {
		l.addUsers(key, -1)
		return nil, fmt.Errorf("wait for another call on %s: %w", key, err)
	}
	return func() {
		held.weight.Release(int64(mode))
		l.addUsers(key, -1)
	}, nil
}

func (l *Locks) addUsers(key string, count int) (held *lock) {
	l.byKey.Change(func(locks map[string]*lock) {
		held = cmp.Or(locks[key], &lock{weight: semaphore.NewWeighted(int64(Exclusive))})
		held.users += count
		locks[key] = held
		if held.users == 0 {
			delete(locks, key)
		}
	})
	return held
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

// Hold waits for a key's exclusive lock, however long that takes.
func (l *Locks) Hold(key string) (unlock func()) {
	unlock, _ = l.Lock(context.Background(), key, Exclusive)
	return unlock
}

// Wanted reports whether anyone holds a lock or waits for it.
func (l *Locks) Wanted(key string) bool { return l.byKey.Get(key) != nil }
