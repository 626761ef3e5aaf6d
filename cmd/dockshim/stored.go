//go:build linux

package main

import (
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/dockshim/dockshim/internal/admin/reset"
	pb "github.com/dockshim/dockshim/proto"
	"github.com/dockshim/dockshim/shim"
)

// storeFlags keeps what reset needs, which may run in another working folder.
func storeFlags(c shim.Config) error {
	flags := &pb.FlagsRecord{
		DockerEndpoint: c.DockerEndpoint, StateDir: absolute(c.StateDir), CriDockerdRootDirectory: absolute(c.CRIDockerdDir),
		CniConfDir: absolute(c.CNIConfDir), CniCacheDir: absolute(c.CNICacheDir),
	}
	for _, dir := range c.CNIBinDirs {
		flags.CniBinDirs = append(flags.CniBinDirs, absolute(dir))
	}
	return reset.StoreFlags(flags)
}

// absolute leaves an empty path as it is, since that stands for a library's default.
func absolute(path string) string {
	if whole, err := filepath.Abs(path); err == nil && path != "" {
		return whole
	}
	return path
}

// recallFlags puts the stored flags in place of those that were not given. If no daemon has started, the files stand in.
func (o *options) recallFlags(given *pflag.FlagSet) error {
	stored, err := reset.StoredFlags()
	if err != nil {
		return err
	} else if stored == nil {
		_, _ = o.readFiles(given) // A bad line may be why it never started, and must not keep reset from its work.
		o.legacy.mendTimeout()
		return nil
	}
	c := &o.shim
	recall(given, "docker-endpoint", &c.DockerEndpoint, stored.GetDockerEndpoint())
	recall(given, "state-dir", &c.StateDir, stored.GetStateDir())
	recall(given, "cri-dockerd-root-directory", &c.CRIDockerdDir, stored.GetCriDockerdRootDirectory())
	recall(given, "cni-conf-dir", &c.CNIConfDir, stored.GetCniConfDir())
	recall(given, "cni-cache-dir", &c.CNICacheDir, stored.GetCniCacheDir())
	recall(given, "cni-bin-dir", &c.CNIBinDirs, stored.GetCniBinDirs())
	return nil
}

func recall[T string | []string](given *pflag.FlagSet, name string, setting *T, stored T) {
	if !given.Changed(name) {
		*setting = stored
	}
}
