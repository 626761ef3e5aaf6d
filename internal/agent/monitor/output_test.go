//go:build linux

package monitor

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newFifo(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "fifo")
	must(t, unix.Mkfifo(path, 0o600))
	return path
}

// readAll plays a dockerd that opens a fifo only now.
func readAll(t *testing.T, fifo string) string {
	reader, err := openReader(fifo)
	must(t, err)
	defer reader.Close()
	must(t, reader.SetReadDeadline(time.Now().Add(time.Minute)))
	text, err := io.ReadAll(reader)
	must(t, err)
	return string(text)
}

func always() bool { return true }

func TestDockersCopyWaitsForADockerdThatIsAway(t *testing.T) {
	fifo := newFifo(t)
	c := openDockerCopy(fifo, always)
	c.offer([]byte("a job's last words\n"))
	c.close()
	time.Sleep(10 * time.Millisecond) // A copy that closed too soon has done so by now.
	if got := readAll(t, fifo); got != "a job's last words\n" {
		t.Errorf("got %q", got)
	}
}

func TestDockersCopyNeverBlocksAndMarksItsGap(t *testing.T) {
	fifo, line := newFifo(t), strings.Repeat("x", 9999)+"\n"
	const lines = 1000
	c := openDockerCopy(fifo, always)
	for range lines {
		c.offer([]byte(line))
	}
	c.close()
	got := readAll(t, fifo)
	mark := regexp.MustCompile(`(?m)^\[dockshim: (\d+) bytes of output are only in the pod's log\]\n\z`).FindStringSubmatch(got)
	if mark == nil {
		t.Fatalf("the copy ends with %q", got[max(0, len(got)-100):])
	}
	missing, _ := strconv.Atoi(mark[1])
	if kept := lines*len(line) - missing; kept < copyRoom/2 || strings.TrimSuffix(strings.Repeat(line, lines)[:kept], "\n")+"\n"+mark[0] != got {
		t.Errorf("the copy has %d bytes, and says that %d are missing", len(got), missing)
	}
}

func TestDockersFifoIsLargeOnlyWhileDockerdIsBehind(t *testing.T) {
	fifo := newFifo(t)
	c := openDockerCopy(fifo, always)
	defer c.close()
	reader, err := openReader(fifo)
	must(t, err)
	defer reader.Close()
	wantRoom := func(want int) {
		t.Helper()
		if got, _ := unix.FcntlInt(uintptr(c.fd), unix.F_GETPIPE_SZ, 0); got != want {
			t.Errorf("the fifo has room for %d bytes, want %d", got, want)
		}
	}
	c.offer([]byte("x"))
	wantRoom(usualRoom)
	c.offer(make([]byte, copyRoom/2))
	wantRoom(copyRoom)
	_, err = io.ReadFull(reader, make([]byte, 1+copyRoom/2))
	must(t, err)
	if !c.settled() {
		t.Error("something still waits")
	}
	wantRoom(usualRoom)
}

func TestDockersCopyEndsWhenNobodyWillReadIt(t *testing.T) {
	var wanted atomic.Bool
	c := openDockerCopy(newFifo(t), wanted.Load)
	c.offer([]byte("unread"))
	c.close()
	if !c.settled() {
		t.Error("the fifo is still open")
	}
}

// gatedWriter takes nothing until it is opened.
type gatedWriter struct {
	open chan struct{}
	got  bytes.Buffer
}

func (w *gatedWriter) Write(p []byte) (int, error) {
	<-w.open
	return w.got.Write(p)
}

func (*gatedWriter) Close() error { return nil }

func TestAllOutputFromBeforeAnExitIsDeliveredAndAChildsIsThenDiscarded(t *testing.T) {
	ours, theirs, err := os.Pipe()
	must(t, err)
	defer theirs.Close()
	must(t, withFD(theirs, func(fd int) error {
		_, err := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, largestPipe)
		return err
	}))
	slow, want := &gatedWriter{open: make(chan struct{})}, strings.Repeat("0123456789", 50_000)
	p := startPumps(stdio{out: ours}, slow, slow)
	_, err = fmt.Fprint(theirs, want)
	must(t, err)
	p.finish(0)
	close(slow.open)
	<-p.delivered
	if slow.got.String() != want {
		t.Errorf("%d bytes were delivered, of %d", slow.got.Len(), len(want))
	}

	must(t, theirs.SetWriteDeadline(time.Now().Add(time.Minute)))
	if _, err := theirs.Write(make([]byte, 4*largestPipe)); err != nil || slow.got.Len() != len(want) {
		t.Errorf("a child that writes later got %v, and %d of its bytes were delivered", err, slow.got.Len()-len(want))
	}
}
