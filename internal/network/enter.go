package network

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// InNamespace calls f on a thread that has entered the network namespace at path. A socket that f
// makes stays in that namespace; a goroutine that it starts is not in it.
func InNamespace(path string, f func() error) error {
	done := make(chan error)
	go func() { done <- visit(path, f) }()
	return <-done
}

// visit needs a goroutine of its own: should the way back fail, its thread dies with it.
func visit(path string, f func() error) error {
	pod, err := os.Open(path)
	if err != nil {
		return err
	}
	defer pod.Close()

	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer home.Close()
	if err := unix.Setns(int(pod.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("enter %s: %w", path, err)
	}
	defer func() {
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
	}()
	return f()
}
