package coretest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/holder"
	"github.com/dockshim/dockshim/internal/agent/monitor"
	"github.com/dockshim/dockshim/internal/host/cgroup"
)

// The test's own program plays the holder: it reads its spec, closes its end as a sleeper does, and waits to be killed.
func init() {
	if os.Args[0] == control.Name { // It plays the monitor too, with the real one's code.
		_ = monitor.Run(control.Home(os.Args[1]), os.Args[2])
		os.Exit(0)
	}
	if os.Args[0] == holder.Name {
		if json.NewDecoder(os.Stdin).Decode(&holder.Spec{}) == nil && errors.Join(os.Stdin.Close(), os.Stdout.Close(), os.Stderr.Close()) == nil {
			time.Sleep(10 * timeout)
		}
		os.Exit(1)
	}
}

// Kernel implements pod.Kernel. Its holders are real processes, but have no namespaces, and their cgroups and mounts are only noted.
type Kernel struct {
	// Before, if set, runs before each step, and may fail it.
	Before func(step string) error

	mu      sync.Mutex
	cgroups map[string]*holder.Process // By pod id.
	mounts  map[string]bool
}

func newKernel(t *testing.T) *Kernel {
	k := &Kernel{cgroups: map[string]*holder.Process{}, mounts: map[string]bool{}}
	t.Cleanup(func() {
		for _, p := range k.cgroups {
			p.Kill()
		}
	})
	return k
}

func (k *Kernel) do(step string, effect func() error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.Before != nil {
		if err := k.Before(step); err != nil {
			return err
		}
	}
	return effect()
}

// Made counts the cgroups and mounts that exist.
func (k *Kernel) Made() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.cgroups) + len(k.mounts)
}

// Spawn implements pod.Kernel.
func (k *Kernel) Spawn(holder.Spec) (child *holder.Child, err error) {
	err = k.do("spawn", func() error {
		child, err = holder.Spawn("/proc/self/exe", holder.Spec{})
		return err
	})
	return child, err
}

// ShmPath implements pod.Kernel with a folder that exists.
func (*Kernel) ShmPath(string) string { return os.TempDir() }

// MountShm implements pod.Kernel.
func (k *Kernel) MountShm(id string, _ int64, _ holder.Spec) error {
	return k.do("mount", func() error {
		k.mounts[id] = true
		return nil
	})
}

// Enter implements pod.Kernel.
func (k *Kernel) Enter(pid int, _ int64, group cgroup.HolderCgroup) error {
	return k.do("enter", func() error {
		p, err := holder.Open(pid)
		if err == nil {
			k.cgroups[group.ID] = p
		}
		return err
	})
}

// Alive implements pod.Kernel.
func (k *Kernel) Alive(pid int, id string) bool {
	return k.do("look", func() error {
		if p := k.cgroups[id]; p == nil || p.PID != pid {
			return fs.ErrNotExist
		}
		_, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", pid)) // A zombie has no namespaces.
		return err
	}) == nil
}

// Destroy implements pod.Kernel.
func (k *Kernel) Destroy(_ context.Context, group cgroup.HolderCgroup) error {
	return k.do("destroy", func() error {
		if p := k.cgroups[group.ID]; p != nil {
			p.Kill()
			p.Release()
		}
		delete(k.cgroups, group.ID)
		delete(k.mounts, group.ID)
		return nil
	})
}
