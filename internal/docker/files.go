package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"

	"github.com/dockshim/dockshim/internal/calls"
)

// HasFile reports whether a path exists in a container's root.
func (c *Client) HasFile(ctx context.Context, id, path string) (bool, error) {
	return call(ctx, c, "stat_file", func(ctx context.Context, api *client.Client) (bool, error) {
		_, err := api.ContainerStatPath(ctx, id, path)
		return err == nil, calls.IgnoreNotFound(err)
	})
}

// LinkTarget returns the path in a container's root that a symbolic link leads to, or "" if path is no link.
func (c *Client) LinkTarget(ctx context.Context, id, path string) (string, error) {
	return call(ctx, c, "stat_file", func(ctx context.Context, api *client.Client) (string, error) {
		stat, err := api.ContainerStatPath(ctx, id, path)
		return stat.LinkTarget, calls.IgnoreNotFound(err)
	})
}

// WriteFiles puts files in a container's writable layer, in the place of whatever has their paths. Anyone may read and run them.
func (c *Client) WriteFiles(ctx context.Context, id string, files map[string][]byte) (err error) {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for path, content := range files {
		headerErr := writer.WriteHeader(&tar.Header{Name: strings.TrimPrefix(path, "/"), Mode: 0o555, Size: int64(len(content))})
		_, writeErr := writer.Write(content)
		err = errors.Join(err, headerErr, writeErr)
	}
	if err = errors.Join(err, writer.Close()); err != nil {
		return err
	}
	return c.do(ctx, "write_files", func(ctx context.Context, api *client.Client) error {
		return api.CopyToContainer(ctx, id, "/", &archive, container.CopyToContainerOptions{AllowOverwriteDirWithFile: true})
	})
}

// ReadFile returns a regular file of at most limit bytes, or nothing when the path doesn't exist.
// The daemon resolves links inside the container's root, so they can't lead to the host's files.
func (c *Client) ReadFile(ctx context.Context, id, path string, limit int64) ([]byte, error) {
	return call(ctx, c, "read_file", func(ctx context.Context, api *client.Client) ([]byte, error) {
		archive, stat, err := api.CopyFromContainer(ctx, id, path)
		if err == nil && stat.Mode&fs.ModeSymlink != 0 {
			_ = archive.Close()
			archive, stat, err = api.CopyFromContainer(ctx, id, stat.LinkTarget)
		}
		if err != nil {
			return nil, calls.IgnoreNotFound(err)
		}
		defer archive.Close()
		if !stat.Mode.IsRegular() || stat.Size > limit {
			return nil, fmt.Errorf("%s is not a regular file of at most %d bytes: %w", path, limit, errdefs.ErrInvalidArgument)
		}
		file := tar.NewReader(archive)
		if _, err := file.Next(); err != nil {
			return nil, err
		}
		return io.ReadAll(io.LimitReader(file, limit))
	})
}
