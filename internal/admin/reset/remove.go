package reset

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/agent/stub"
	"github.com/dockshim/dockshim/internal/feature/cadvisor"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/firewall"
	"github.com/dockshim/dockshim/internal/host/network"
	"github.com/dockshim/dockshim/internal/host/records"
	"github.com/dockshim/dockshim/runtimecm"
)

var anyID = strings.Repeat("[0-9a-f]", 64)

// ownFiles are the paths in the state folder, as patterns. Nothing else there is deleted, since
// --state-dir may name a folder that holds other things.
var ownFiles = []string{
	"sandboxes/" + anyID, "etc/" + anyID, "resources/" + anyID, "logs/" + anyID, "layers/" + anyID, "exits/" + anyID,
	"containers/" + anyID, "adopted-logs/" + anyID, "edits/" + anyID,
	"cache/containers", "node/network", "cni/last-good", "images/record", "bin/" + stub.Program,
}

func stateFiles(stateDir string) (paths []string) {
	for _, pattern := range ownFiles {
		folder := filepath.Join(stateDir, filepath.Dir(pattern))
		entries, _ := os.ReadDir(folder) // It may never have been made.
		for _, entry := range entries {
			if own, _ := filepath.Match(filepath.Base(pattern), entry.Name()); own {
				paths = append(paths, filepath.Join(folder, entry.Name()))
			}
		}
	}
	return paths
}

// RemoveRest removes what is left once the pods are gone. It refuses while there is a pod, whose teardown needs the rest.
func (n Node) RemoveRest(ctx context.Context) error {
	lock, err := records.Lock(n.stateDir)
	if err != nil {
		return fmt.Errorf("state folder %s: %w", n.stateDir, err)
	}
	defer lock.Close()
	left, err := n.Survey(ctx)
	if err != nil {
		return err
	} else if len(left.Pods) > 0 {
		return fmt.Errorf("pod %q, %s, could not be removed", left.Pods[0].Name, left.Pods[0].ID)
	}
	for _, id := range left.Containers {
		err = errors.Join(err, n.engine.RemoveContainer(ctx, id))
	}
	for _, id := range left.Namespaces {
		err = errors.Join(err, network.Unpin(id))
	}
	err = errors.Join(err, firewall.Remove(), removeMonitorsCgroup(), runtimecm.RestoreMemoryLimits(ctx))
	// containerd runs a program in /run/dockshim for each record that it removes.
	err = errors.Join(err, cadvisor.RemoveRecords(ctx, left.containerdSocket))
	if err == nil && left.published != "" {
		err = records.RemoveFile(left.published)
	}
	if err == nil {
		err = errors.Join(removeRunDir(), removeState(n.stateDir))
	}
	// The flags go last, as another try would need them.
	if err == nil && n.hasStoredFlags() {
		err = os.Remove(filepath.Join(flagsDir, flagsID))
		_, _ = unix.Rmdir(flagsDir), unix.Rmdir(filepath.Dir(flagsDir))
	}
	return err
}

func removeMonitorsCgroup() error {
	cgroups, err := cgroup.Detect()
	if err != nil {
		return err
	}
	return cgroups.NewMonitorsCgroup(cgroup.SystemdRuns()).Remove()
}

// removeRunDir deletes nothing while a mount is there, as that could show a volume or an image.
func removeRunDir() error {
	dir, err := filepath.EvalSymlinks(records.RunDir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for {
		mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
		if err != nil {
			return err
		} else if len(mounts) == 0 {
			return os.RemoveAll(dir)
		}
		last := mounts[len(mounts)-1].Mountpoint
		if err := unix.Unmount(last, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil {
			return fmt.Errorf("unmount %s: %w", last, err)
		}
	}
}

func removeState(stateDir string) (err error) {
	for _, path := range stateFiles(stateDir) {
		err = errors.Join(err, os.RemoveAll(path))
	}
	// A folder that holds something else stays.
	for _, pattern := range ownFiles {
		_ = unix.Rmdir(filepath.Join(stateDir, filepath.Dir(pattern)))
	}
	_ = unix.Rmdir(stateDir)
	return err
}
