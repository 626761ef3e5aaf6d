package container

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/selinux/go-selinux/label"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/image"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// volumeFailure starts the errors that the kubelet counts as failures of an image volume.
const volumeFailure = "ImageVolumeMountFailed"

// makeHostPaths creates missing folders. CRI's text says to fail, but containerd makes them, and
// workloads such as Calico rely on it.
func makeHostPaths(mounts []*runtimeapi.Mount) error {
	for i, m := range mounts {
		if m.GetImage() != nil {
			continue
		}
		_, err := os.Stat(m.GetHostPath())
		if errors.Is(err, fs.ErrNotExist) {
			err = os.MkdirAll(m.GetHostPath(), 0o755)
		}
		if err != nil {
			return fmt.Errorf("mounts[%d].host_path: %w", i, err)
		}
	}
	return nil
}

// finishVolumes comes once Docker has chosen the container's SELinux level.
func finishVolumes(ctx context.Context, d *draft, config *runtimeapi.ContainerConfig, images *image.Claim) error {
	mountLabel := translate.VolumeLabel(config.GetLinux().GetSecurityContext(), d.container.MountLabel, d.pod.Placement.GetMountLabel())
	if err := relabel(d.container, mountLabel); err != nil {
		return err
	}
	if err := images.AwaitVolumes(ctx); err != nil {
		return fmt.Errorf("%s: %w", volumeFailure, err)
	}
	return nil
}

// relabel gives the mounts that ask for it their container's SELinux label, if it has one.
// Docker's own way, in Binds, can't be combined with the other options of a mount.
func relabel(c *Container, mountLabel string) error {
	for i, m := range c.Record.GetMounts() {
		if !m.GetSelinuxRelabel() || m.GetImage() != nil || mountLabel == "" {
			continue
		}
		path, err := filepath.EvalSymlinks(m.GetHostPath())
		if err == nil {
			err = label.Relabel(path, mountLabel, false)
		}
		// Some file systems, such as NFS, have one label for all files.
		if err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return fmt.Errorf("mounts[%d].selinux_relabel: %w", i, err)
		}
	}
	return nil
}

// imageVolumes resolves the images that are mounted.
func (s *Store) imageVolumes(ctx context.Context, images *image.Claim, mounts []*runtimeapi.Mount) (map[string]*translate.Image, error) {
	volumes := map[string]*translate.Image{}
	for i, m := range mounts {
		if m.GetImage() == nil {
			continue
		}
		field, path, found := fmt.Sprintf("mounts[%d].image", i), m.GetImageSubPath(), true
		volume, err := images.Volume(ctx, field, m.GetImage())
		if err == nil && path != "" { // Docker would check it only at the start.
			found, err = s.images.Reader.HasFile(ctx, volume.ID, path)
		}
		if err == nil && !found {
			err = fmt.Errorf("%s_sub_path: %q does not exist in the image: %w", field, path, errdefs.ErrInvalidArgument)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", volumeFailure, err)
		}
		volumes[m.GetImage().GetImage()] = volume
	}
	return volumes, nil
}
