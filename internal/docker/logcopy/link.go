package logcopy

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/records"
)

// cri-dockerd puts a link to Docker's JSON file at the log path. The link stays until the kubelet
// rotates it: in a new file at the same path, log shippers would read the same lines again.

// maxBacklog is how much is copied of what Docker's file held before we came, which can be
// gigabytes. It is the kubelet's usual limit on a log file.
const maxBacklog = 10 << 20

// findLink returns the path of the container's current log file, if that is a link to its own log.
func findLink(job Job) string {
	path := job.Path
	if _, err := os.Lstat(path); err != nil && job.Adopted && path != "" { // The kubelet may be rotating it.
		for _, rotated := range rotatedFiles(job.Path) {
			path = rotated
		}
	}
	if target, _ := os.Readlink(path); job.Adopted && strings.Contains(target, job.ID) {
		return path
	}
	return ""
}

// replaceLink puts a CRI file with the end of the log in the place of a link. Left as it is,
// the link would show each later line a second time, and the kubelet would compress all of it.
func (t *tail) replaceLink() (err error) {
	link := findLink(t.Job)
	if link == "" {
		return nil
	}
	t.load()
	t.release()
	t.cursor = cursor{}
	t.checkpoint()
	if err := os.Remove(link); err != nil {
		return err
	}
	if t.output, err = openOutput(link, true); err != nil {
		return err
	}
	t.cursor.inode = t.output.inode
	// The bound is for a container that writes faster than we copy.
	for more := true; more && err == nil && t.cursor.size < 2*maxBacklog; {
		more, err = t.step()
	}
	return err
}

// backlogStart returns the offset of the first frame in the last maxBacklog bytes of f.
func (t *tail) backlogStart(f *os.File) int64 {
	offset, _ := f.Seek(-maxBacklog, io.SeekEnd) // That fails with 0 for a smaller file.
	data := make([]byte, maxJSONFrame)
	n, _ := f.ReadAt(data, offset)
	return offset + int64(max(0, t.format.find(data[:n], 0)))
}

// saveEnd copies the last whole lines behind an exited container's link, unless that was done
// after its exit. A prune would take Docker's file.
func saveEnd(link, saved string, finishedAt int64) error {
	if info, err := os.Stat(saved); err == nil && info.ModTime().UnixNano() >= finishedAt {
		return nil
	}
	source, err := os.Open(link)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer source.Close()
	_, seekErr := source.Seek(-maxBacklog, io.SeekEnd) // That fails for a smaller file, which is copied whole.
	text, err := io.ReadAll(io.LimitReader(source, maxBacklog))
	if err != nil {
		return err
	}
	if seekErr == nil {
		_, text, _ = bytes.Cut(text, []byte("\n"))
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(saved), 0o700), os.WriteFile(saved+".new", text, 0o600)); err != nil {
		return errors.Join(err, os.RemoveAll(saved+".new"))
	}
	return os.Rename(saved+".new", saved)
}

// updateLink is Update for a container whose log is still a link.
func (l *Logs) updateLink(link string, c *translate.Object) error {
	saved := filepath.Join(l.copies, c.ID)
	switch target, _ := os.Readlink(link); {
	case target == saved || !c.Exited():
		return nil
	case c.Lost:
		return records.Link(saved, link)
	}
	return saveEnd(link, saved, c.FinishedAt)
}
