// Package seclabel lets Docker and its containerd reach dockshim's files and sockets where SELinux confines them.
//
// No policy knows dockshim, so what it makes gets the labels of any unknown service, which Docker may not touch.
// This package copies the labels of Docker's own files instead. So it names no type, and suits any policy.
// Without SELinux it does nothing.
package seclabel

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/opencontainers/selinux/go-selinux"
)

// Enabled is true in permissive mode too, so that a node can start to enforce under its pods.
func Enabled() bool { return selinux.GetEnabled() }

// Copy gives a file the label of another.
func Copy(model, path string) error {
	if !Enabled() {
		return nil
	}
	label, err := selinux.FileLabel(model)
	if err != nil {
		return err
	}
	return selinux.SetFileLabel(path, label)
}

// CopyToTree gives a folder the label of another, and so all that has inherited its old one. It spares what has a label
// of its own, such as a pod's files, and other file systems.
func CopyToTree(model, dir string) error {
	label, modelErr := selinux.FileLabel(model)
	old, oldErr := selinux.FileLabel(dir)
	top, err := os.Stat(dir)
	if err = errors.Join(modelErr, oldErr, err); err != nil || label == old {
		return err
	}
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return ignoreGone(err)
		}
		path := filepath.Join(dir, name)
		info, err := entry.Info()
		if err == nil && info.IsDir() && device(info) != device(top) {
			return fs.SkipDir
		}
		if have, _ := selinux.LfileLabel(path); have == old {
			err = selinux.LsetFileLabel(path, label)
		}
		return ignoreGone(err)
	})
	if err != nil {
		return err
	}
	return selinux.SetFileLabel(dir, label) // It comes last, so that work which was cut short is taken up again.
}

func device(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Dev }

func ignoreGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Restore makes a folder, and gives it and its contents the labels that the policy has for their paths.
func Restore(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if out, err := exec.Command("restorecon", "-R", dir).CombinedOutput(); err != nil {
		return fmt.Errorf("restorecon %s: %w: %s", dir, err, out)
	}
	return nil
}

// ListenAs runs listen so that its socket seems to be that of a process which runs the program.
// SELinux decides by a socket's maker who may connect to it.
func ListenAs(program string, listen func() (*net.UnixListener, error)) (*net.UnixListener, error) {
	if !Enabled() {
		return listen()
	}
	ours, oursErr := selinux.CurrentLabel()
	file, err := selinux.FileLabel(program)
	if err = errors.Join(oursErr, err); err != nil {
		return nil, err
	}
	theirs, err := selinux.ComputeCreateContext(ours, file, "process")
	if err != nil {
		return nil, err
	}
	runtime.LockOSThread() // The label of new sockets belongs to the thread.
	defer runtime.UnlockOSThread()
	if err := selinux.SetSocketLabel(theirs); err != nil {
		return nil, err
	}
	defer func() { _ = selinux.SetSocketLabel("") }()
	return listen()
}
