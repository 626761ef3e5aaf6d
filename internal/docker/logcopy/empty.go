package logcopy

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"
)

// emptyTries is how often a file that is open elsewhere is tried after a rotation, once in each pass.
// Most often that lasts only a moment: a child of ours has all our files open between its fork and its exec.
const emptyTries = 100

// emptyOlder empties the files before the one at index kept. It needs the tail's lock.
func (t *tail) emptyOlder(files sources, kept int) {
	var err error
	for i := 0; i < kept && err == nil; i++ { // To go on after a failure would leave a hole in `docker logs`.
		err = empty(files.take(i))
	}
	if errors.Is(err, unix.EAGAIN) && t.triesLeft > 1 {
		t.triesLeft--
		return
	}
	t.triesLeft = 0
	if err != nil {
		klog.V(2).InfoS("Cannot empty a copied file of Docker's log; trying again at its next rotation", "container", t.ID, "err", err)
	}
}

// retryEmptying makes one of the tries that are left, and asks for another pass if need be. It needs the tail's lock.
func (t *tail) retryEmptying() error {
	if t.triesLeft == 0 {
		return nil
	}
	files, err := openSources(t.Source)
	if err != nil {
		return err
	}
	defer files.close()
	t.emptyOlder(files, files.find(t.kept))
	if t.triesLeft > 0 {
		t.wake()
	}
	return nil
}

// empty gives a rotated file's space back, and closes it. It goes by the
// descriptor: by the time of an unlink, Docker could have given the name to a
// file that we have not copied.
func empty(f *os.File) error {
	if info, err := f.Stat(); err != nil || info.Size() == 0 {
		return errors.Join(err, f.Close())
	}
	writable, err := os.OpenFile("/proc/self/fd/"+strconv.Itoa(int(f.Fd())), os.O_WRONLY, 0)
	_ = f.Close() // read only
	if err != nil {
		return err
	}
	// The lease is refused while `docker logs` has the file open, and holds up a
	// new open until our close. So no reader sees the file shrink.
	if _, err = unix.FcntlInt(writable.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err == nil {
		err = writable.Truncate(0)
	}
	return errors.Join(err, writable.Close())
}
