//go:build linux

package monitor

import (
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// copyRoom is how far dockerd may fall behind. A fifo has that only while it needs it, since the kernel
	// counts all of root's pipes against one limit. Past that, containers that run as root get tiny ones.
	copyRoom, usualRoom = 1 << 20, 64 << 10
	// dockerd spends several times our CPU on a line. So after a burst, it gets only so many bytes a second.
	copyBurst, copyRate = 2 << 20, 1 << 20
	// copyPoll is the longest between two looks at a fifo that dockerd has yet to read.
	copyPoll = 250 * time.Millisecond
)

// dockerCopy writes one of a container's streams to Docker's fifo, for `docker logs` and `docker attach`.
// It never blocks. What doesn't fit is left out, and the gap is marked.
type dockerCopy struct {
	wanted func() bool // It is false once nobody will ever read the fifo.

	mu       sync.Mutex
	fd       int // It is negative if Docker wants no copy, and after the end.
	budget   int
	budgetAt time.Time
	midLine  bool
	missing  int // The size of the gap that has yet to be marked.
	enlarged bool
	closing  bool
}

// openDockerCopy opens the fifo for reading too, so that it keeps its content while dockerd is away.
// If that fails, only the copy is lost.
func openDockerCopy(fifo string, wanted func() bool) *dockerCopy {
	fd, _ := unix.Open(fifo, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	return &dockerCopy{wanted: wanted, fd: fd, budget: copyBurst, budgetAt: time.Now()}
}

func (c *dockerCopy) offer(output []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fd < 0 {
		return
	}
	wasSettled := c.missing == 0 && !c.enlarged
	if c.missing == 0 && c.refill() >= len(output) {
		output = output[c.write(output):]
	}
	c.missing += len(output)
	if wasSettled && (c.missing > 0 || c.enlarged) {
		go c.settle()
	}
}

// close leaves the fifo open until dockerd has read it. Only then does dockerd see its end, and finish with the exit.
func (c *dockerCopy) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closing = true
	go c.settle()
}

// settle ends a gap, gives room back, or ends the copy, as soon as dockerd has caught up.
func (c *dockerCopy) settle() {
	for delay := time.Millisecond; !c.settled(); delay = min(2*delay, copyPoll) {
		time.Sleep(delay)
	}
}

func (c *dockerCopy) settled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fd < 0 {
		return true
	}
	// Going on at the first free byte would leave a mark between every few lines.
	if c.missing > 0 && c.unread() <= copyRoom/4 && (c.closing || c.refill() >= copyRate/2) {
		c.markGap()
	}
	if c.enlarged && c.missing == 0 && c.unread() == 0 {
		c.resize(usualRoom)
		c.enlarged = false
	}
	if c.closing && (c.missing == 0 && c.unread() == 0 || !c.wanted()) {
		_ = unix.Close(c.fd)
		c.fd = -1
	}
	return c.fd < 0 || c.missing == 0 && !c.enlarged && !c.closing
}

func (c *dockerCopy) markGap() {
	mark := fmt.Appendf(nil, "\n[dockshim: %d bytes of output are only in the pod's log]\n", c.missing)
	if !c.midLine {
		mark = mark[1:]
	}
	if c.write(mark) > 0 { // A pipe takes so little either whole or not at all.
		c.missing = 0
	}
}

func (c *dockerCopy) write(output []byte) int {
	n, _ := unix.Write(c.fd, output)
	n = max(n, 0)
	if n > 0 {
		c.budget, c.midLine = c.budget-n, output[n-1] != '\n'
	}
	if n < len(output) && !c.enlarged {
		c.resize(copyRoom)
		c.enlarged = true
		n += c.write(output[n:])
	}
	return n
}

func (c *dockerCopy) resize(room int) {
	_, _ = unix.FcntlInt(uintptr(c.fd), unix.F_SETPIPE_SZ, room) // With less room, gaps come sooner.
}

func (c *dockerCopy) refill() (budget int) {
	now := time.Now()
	c.budget, c.budgetAt = int(min(float64(c.budget)+now.Sub(c.budgetAt).Seconds()*copyRate, copyBurst)), now
	return c.budget
}

func (c *dockerCopy) unread() int {
	n, _ := unix.IoctlGetInt(c.fd, unix.TIOCINQ)
	return n
}
