package shim

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/logs"
	"github.com/dockshim/dockshim/internal/network"
	"github.com/dockshim/dockshim/internal/state"
	pb "github.com/dockshim/dockshim/proto"
)

// openState locks the state folder, and opens each part that keeps records in it.
func (s *service) openState() (err error) {
	// Docker takes only absolute paths for the files that we bind into containers.
	if s.config.StateDir, err = filepath.Abs(s.config.StateDir); err != nil {
		return err
	}
	if s.stateLock, err = lockDir(s.config.StateDir); err != nil {
		return fmt.Errorf("state folder %s: %w", s.config.StateDir, err)
	}
	if s.sandboxes, err = state.OpenTable[*pb.SandboxRecord](s.statePath("sandboxes")); err != nil {
		return err
	}
	if s.resources, err = state.OpenTable[*pb.ResourcesRecord](s.statePath("resources")); err != nil {
		return err
	}
	if s.node, err = state.OpenTable[*pb.NodeRecord](s.statePath("node")); err != nil {
		return err
	}
	if s.lostExits, err = state.OpenTable[*pb.LostExitRecord](s.statePath("exits")); err != nil {
		return err
	}
	if s.layers.records, err = state.Open[*pb.LayerRecord](s.statePath("layers")); err != nil {
		return err
	}
	cni := network.Options{ConfDir: s.config.CNIConfDir, BinDirs: s.config.CNIBinDirs, CacheDir: s.config.CNICacheDir, Observe: s.config.ObserveCNI}
	if cni.LastGood, err = state.Open[*pb.CNIConfigRecord](s.statePath("cni")); err != nil {
		return err
	}
	s.network = network.New(cni)
	s.logs, err = logs.New(s.statePath("logs"))
	return err
}

func (s *service) statePath(name string) string { return filepath.Join(s.config.StateDir, name) }

// lockDir holds a folder until the file is closed or the process ends.
func lockDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		err = errors.New("another dockshim is already running on it")
	}
	if err != nil {
		_ = folder.Close()
		return nil, err
	}
	return folder, nil
}
