package docker

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"time"

	introspection "github.com/containerd/containerd/api/services/introspection/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/host/proc"
)

const (
	snapshotterType   = "io.containerd.snapshotter.v1"
	containerdTimeout = 5 * time.Second
)

// ContainerdSocket is that of Docker's containerd. Docker tells it from version 27.
func (d *Daemon) ContainerdSocket() string {
	const own = "/run/docker/containerd/"
	if d.ContainerdAddress != "" {
		return d.ContainerdAddress
	} else if _, err := os.Stat(own + "containerd.pid"); err == nil { // It stays while dockerd restarts its own containerd.
		return own + "containerd.sock"
	}
	return "/run/containerd/containerd.sock"
}

// ContainerdProgram returns a path to the file that Docker's containerd runs.
func (d *Daemon) ContainerdProgram(ctx context.Context) (string, error) {
	conn, err := (&net.Dialer{Timeout: containerdTimeout}).DialContext(ctx, "unix", d.ContainerdSocket())
	if err != nil {
		return "", err
	}
	defer conn.Close()
	pid, err := peerPID(conn)
	return proc.Path(pid, "exe"), err
}

// StoreDir returns the folder that holds the daemon's images and writable layers. With the
// containerd image store that is under containerd's root, which can be on another disk than
// RootDir, and which only containerd knows.
func (d *Daemon) StoreDir(ctx context.Context) string {
	candidates := []string{filepath.Join(d.RootDir, d.StorageDriver)}
	if d.ContainerdStore {
		told, err := d.snapshotterRoot(ctx)
		if err != nil {
			klog.ErrorS(err, "Cannot ask containerd where it keeps images; looking in the usual places")
		}
		folder := snapshotterType + "." + d.StorageDriver
		candidates = []string{told, filepath.Join(d.RootDir, "containerd", "daemon", folder), filepath.Join("/var/lib/containerd", folder)}
	}
	for _, dir := range candidates {
		if _, err := os.Stat(dir); err == nil {
			return dir
		}
	}
	return d.RootDir
}

// snapshotterRoot returns "" if Docker doesn't name its containerd, or that names no folder.
func (d *Daemon) snapshotterRoot(ctx context.Context) (string, error) {
	if d.ContainerdAddress == "" {
		return "", nil
	}
	return d.pluginExport(ctx, snapshotterType, d.StorageDriver, "root")
}

// ShimDir is the folder that containerd puts first on its PATH, for programs that others install. It is "" if there is none.
func (d *Daemon) ShimDir(ctx context.Context) (string, error) {
	dir, err := d.pluginExport(ctx, "io.containerd.internal.v1", "opt", "path")
	if dir == "" {
		return "", err
	}
	return filepath.Join(dir, "bin"), nil
}

// pluginExport returns what one of containerd's plugins says of itself, or "" if that plugin is off or has failed.
func (d *Daemon) pluginExport(ctx context.Context, kind, id, key string) (string, error) {
	conn, err := calls.Dial(d.ContainerdSocket())
	if err != nil {
		return "", err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, containerdTimeout)
	defer cancel()
	reply, err := introspection.NewIntrospectionClient(conn).Plugins(ctx, &introspection.PluginsRequest{})
	for _, plugin := range reply.GetPlugins() {
		if plugin.GetType() == kind && plugin.GetID() == id && plugin.GetInitErr() == nil {
			return plugin.GetExports()[key], nil
		}
	}
	return "", err
}
