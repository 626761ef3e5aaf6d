package shim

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

	"github.com/dockshim/dockshim/internal/translate"
)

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

// relabel gives the mounts that ask for it their container's SELinux label, if it has one.
// Docker's own way, in Binds, can't be combined with the other options of a mount.
func relabel(c *translate.Object, mountLabel string) error {
	for i, m := range c.Container.GetMounts() {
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
func (s *service) imageVolumes(ctx context.Context, mounts []*runtimeapi.Mount, node translate.Node) (map[string]*translate.Image, error) {
	if !node.ImageMounts {
		return map[string]*translate.Image{}, nil // Translation refuses any that is asked for.
	}
	volumes := map[string]*translate.Image{}
	for i, m := range mounts {
		if m.GetImage() == nil {
			continue
		}
		field := fmt.Sprintf("mounts[%d].image", i)
		image, err := s.findImage(ctx, field, m.GetImage())
		if err == nil && m.GetImageSubPath() != "" {
			err = s.checkSubPath(ctx, field+"_sub_path", image.ID, m.GetImageSubPath())
		}
		if err != nil {
			return nil, fmt.Errorf("ImageVolumeMountFailed: %w", err) // The kubelet counts this prefix.
		}
		volumes[m.GetImage().GetImage()] = image
	}
	return volumes, nil
}

// checkSubPath does now what Docker would do only at the start.
func (s *service) checkSubPath(ctx context.Context, field, imageID, path string) error {
	return s.withProbe(ctx, imageID, func(probeID string) error {
		found, err := s.engine.HasFile(ctx, probeID, filepath.Join("/", path))
		if err == nil && !found {
			err = fmt.Errorf("%s: %q does not exist in the image: %w", field, path, errdefs.ErrInvalidArgument)
		}
		return err
	})
}
