// Package shimbinary finds dockshim's second program, which containerd runs, and makes the copies of it that a node needs.
package shimbinary

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/stub"
	"github.com/dockshim/dockshim/internal/host/records"
)

// carried is empty in the source. packaging/build has the compiler read the built program in its place.
//
//go:embed carried.bin
var carried []byte

// ErrMissing is for a dockshim that was built by `go build` or `go install`, and then parted from its shim binary.
var ErrMissing = errors.New(stub.Program + " is missing")

// MissingRemedy says what to do about ErrMissing.
const MissingRemedy = "put it beside dockshim, or use the dockshim that make builds, which carries it; then restart dockshim"

// Load returns the program that this dockshim carries, or else the one beside it.
func Load() ([]byte, error) {
	if len(carried) > 0 {
		defer forgetCarried()
		return bytes.Clone(carried), nil
	}
	dir, err := ownDir()
	if err != nil {
		return nil, err
	}
	program, err := os.ReadFile(filepath.Join(dir, stub.Program))
	if errors.Is(err, os.ErrNotExist) {
		return nil, ErrMissing
	}
	return program, err
}

// forgetCarried gives its pages back, or they would count as the daemon's memory for good. The kernel can read them again.
func forgetCarried() {
	page := os.Getpagesize()
	whole := carried[page-int(uintptr(unsafe.Pointer(&carried[0])))%page:]
	_ = unix.Madvise(whole[:len(whole)/page*page], unix.MADV_DONTNEED)
}

func ownDir() (string, error) {
	self, err := os.Executable()
	return filepath.Dir(self), err
}

// Keep returns the path of a copy in dir, which outlasts an upgrade or a removal of the package under running pods.
// Where nothing may be run from dir, the copy lies beside dockshim.
func Keep(dir string) (string, error) {
	program, err := Load()
	if err != nil {
		return "", err
	}
	path, err := put(program, dir, 0o711)
	if err == nil {
		return path, os.Chmod(dir, 0o711) // A trial's container has this folder, and may have a user namespace.
	}
	dir, besideErr := ownDir()
	if besideErr == nil {
		path, besideErr = put(program, dir, 0o755)
	}
	if besideErr != nil {
		return "", errors.Join(err, besideErr)
	}
	return path, nil
}

// Publish copies what Keep returned into a folder on containerd's PATH.
func Publish(kept, dir string) error {
	program, err := os.ReadFile(kept)
	if err == nil {
		_, err = put(program, dir, 0o711)
	}
	return err
}

// put leaves a file alone that is right, since a new one repeats the trials. It never writes in place, as the file may be running.
func put(program []byte, dir string, dirMode os.FileMode) (string, error) {
	path := filepath.Join(dir, stub.Program)
	if have, _ := os.ReadFile(path); !bytes.Equal(have, program) || unix.Access(path, unix.X_OK) != nil {
		if err := os.MkdirAll(dir, dirMode); err != nil {
			return "", err
		} else if err := records.WriteFile(path, program, 0o755); err != nil {
			return "", err
		}
	}
	if err := unix.Access(path, unix.X_OK); err != nil {
		return "", fmt.Errorf("%s cannot be run, as on a file system that is mounted noexec: %w", path, err)
	}
	return path, nil
}
