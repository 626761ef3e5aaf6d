package nri

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

var errTakenOver = errors.New("has been removed, or replaced by another runtime")

// socket is where plugins connect.
type socket struct {
	path    string
	refusal error       // Why we don't serve it.
	file    fs.FileInfo // As we made it.
}

// claimSocket looks before NRI's library does, which would delete whatever is at the path.
func claimSocket(path string) socket {
	s := socket{path: path, refusal: CheckSocket(path)}
	if s.refusal == nil {
		_ = os.Remove(path) // Nobody listens there.
		s.refusal = os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if s.refusal == nil {
		// The library gives up on all plugins if it can't listen.
		var trial net.Listener
		trial, s.refusal = net.Listen("unix", path)
		if s.refusal == nil {
			s.refusal = trial.Close()
		}
	}
	return s
}

// CheckSocket says what keeps a new runtime from serving the socket. It changes nothing.
func CheckSocket(path string) error {
	file, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case file.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%s is not a socket", path)
	}
	conn, err := net.DialTimeout("unix", path, time.Second)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil
	} else if err != nil {
		return err
	}
	_ = conn.Close()
	return fmt.Errorf("another runtime serves %s", path)
}

func (s socket) problem() error {
	if s.file == nil {
		return s.refusal
	}
	// A new file may get the inode of a deleted one.
	if now, err := os.Stat(s.path); err != nil || !os.SameFile(now, s.file) || !now.ModTime().Equal(s.file.ModTime()) {
		return fmt.Errorf("%s %w", s.path, errTakenOver)
	}
	return nil
}
