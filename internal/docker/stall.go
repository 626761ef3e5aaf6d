package docker

import (
	"sync"
	"time"
)

// slotUse is what our pulls show of Docker's download slots, of which all pulls share a few.
type slotUse struct {
	mu      sync.Mutex // It also guards each pullWatch.
	holders int        // Pulls that hold a slot. Each makes progress, or is soon cancelled.
	freed   time.Time  // When one last gave a slot up.
}

var downloadSlots slotUse

// A pullWatch tells when a pull has stalled. Docker says nothing when a queued layer gets its slot,
// so a queued pull's time starts when no other pull holds one.
type pullWatch struct {
	slots   *slotUse
	timeout time.Duration
	stalled func()

	timer    *time.Timer
	progress pullProgress
	reported time.Time
}

func watchPull(slots *slotUse, timeout time.Duration, first pullProgress, stalled func()) *pullWatch {
	slots.mu.Lock()
	defer slots.mu.Unlock()
	w := &pullWatch{slots: slots, timeout: timeout, stalled: stalled, progress: first, reported: time.Now()}
	w.timer = time.AfterFunc(timeout, w.check)
	return w
}

func (w *pullWatch) report(progress pullProgress) {
	w.slots.mu.Lock()
	defer w.slots.mu.Unlock()
	w.reported = time.Now()
	// A small layer may arrive without ever being seen to download.
	if w.progress.holdsSlot || progress.downloaded > w.progress.downloaded {
		w.slots.freed = w.reported
	}
	if w.progress.holdsSlot {
		w.slots.holders--
	}
	if progress.holdsSlot {
		w.slots.holders++
	}
	w.progress = progress
	w.timer.Reset(w.timeout)
}

func (w *pullWatch) stop() {
	w.report(pullProgress{local: true})
	w.timer.Stop()
}

func (w *pullWatch) check() {
	w.slots.mu.Lock()
	defer w.slots.mu.Unlock()
	if w.timeout <= 0 || w.progress.local {
		return
	}
	silence := time.Since(w.reported)
	if w.progress.queued {
		silence = min(silence, time.Since(w.slots.freed))
		if w.slots.holders > 0 {
			silence = 0
		}
	}
	if silence < w.timeout {
		w.timer.Reset(w.timeout - silence)
		return
	}
	w.stalled()
}
