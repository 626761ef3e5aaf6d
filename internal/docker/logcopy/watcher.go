package logcopy

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// A watcher wakes tails from one inotify instance. Its watches fire once and
// are renewed by the tail, which fsnotify cannot do: Docker writes each line
// separately, and an event for each would cost more than copying it.
type watcher struct {
	fd     int
	events *os.File // fd, read through the runtime's poller

	mu      sync.Mutex
	tails   map[int]*tail // by watch descriptor; nil once closed
	watches map[*tail]int
}

func newWatcher() (*watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("create an inotify instance (see fs.inotify.max_user_instances): %w", err)
	}
	return &watcher{fd: fd, events: os.NewFile(uintptr(fd), "inotify"), tails: map[int]*tail{}, watches: map[*tail]int{}}, nil
}

// watch has t woken once, at the next change to its source.
func (w *watcher) watch(t *tail) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.tails == nil {
		return errStopped
	}
	dir := filepath.Dir(t.Source)
	err := w.add(t, dir, unix.IN_MODIFY)
	if errors.Is(err, unix.ENOENT) {
		// Docker makes the folder when it starts the container, which may be just now.
		if err = w.add(t, filepath.Dir(dir), unix.IN_CREATE); err == nil {
			_ = w.add(t, dir, unix.IN_MODIFY)
		}
	}
	if errors.Is(err, unix.ENOSPC) {
		err = errors.New("fs.inotify.max_user_watches is reached")
	}
	if err != nil {
		return fmt.Errorf("watch %s: %w", dir, err)
	}
	return nil
}

func (w *watcher) add(t *tail, dir string, events uint32) error {
	wd, err := unix.InotifyAddWatch(w.fd, dir, events|unix.IN_ONESHOT)
	if err == nil && w.tails[wd] != t {
		w.remove(t)
		w.tails[wd], w.watches[t] = t, wd
	}
	return err
}

func (w *watcher) unwatch(t *tail) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.remove(t)
}

func (w *watcher) remove(t *tail) {
	if wd, ok := w.watches[t]; ok {
		_, _ = unix.InotifyRmWatch(w.fd, uint32(wd)) // fails if it has fired
		delete(w.tails, wd)
		delete(w.watches, t)
	}
}

// run delivers events until ctx ends.
func (w *watcher) run(ctx context.Context) error {
	defer context.AfterFunc(ctx, w.close)()
	buf := make([]byte, 16<<10)
	for {
		n, err := w.events.Read(buf)
		if ctx.Err() != nil {
			w.close()
			return nil
		}
		if err != nil {
			return fmt.Errorf("watch container logs: %w", err)
		}
		w.deliver(buf[:n])
	}
}

// deliver takes inotify_event structures: wd, mask, cookie, name length, name.
func (w *watcher) deliver(events []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(events) >= unix.SizeofInotifyEvent {
		wd, mask := int(int32(binary.NativeEndian.Uint32(events))), binary.NativeEndian.Uint32(events[4:])
		events = events[unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(events[12:]):]
		if mask&unix.IN_Q_OVERFLOW != 0 {
			for t := range w.watches {
				t.wake()
			}
		} else if t := w.tails[wd]; t != nil {
			delete(w.tails, wd)
			delete(w.watches, t)
			t.wake()
		}
	}
}

func (w *watcher) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tails, w.watches = nil, nil
	_ = w.events.Close()
}
