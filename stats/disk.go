package stats

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// StoreUsage returns the usage of the disk that holds images and writable
// layers, without walking it. Bytes are imageBytes plus the layers as last
// measured, but no more than is in use on that disk; inodes are the disk's.
func (c *Collector) StoreUsage(imageBytes uint64) (*runtimeapi.FilesystemUsage, error) {
	dir := c.layers.store.Dir()
	d, err := readDisk(dir)
	if err != nil {
		return nil, fmt.Errorf("read the image store's disk at %q: %w: %w", dir, err, errdefs.ErrUnavailable)
	}
	used := imageBytes
	for _, s := range c.sources.Values() {
		used += s.layer.usage().bytes
	}
	return &runtimeapi.FilesystemUsage{
		Timestamp:  time.Now().UnixNano(),
		FsId:       &runtimeapi.FilesystemIdentifier{Mountpoint: dir},
		UsedBytes:  &runtimeapi.UInt64Value{Value: min(used, d.bytes-d.freeBytes)},
		InodesUsed: &runtimeapi.UInt64Value{Value: d.inodes - d.freeInodes},
	}, nil
}

// disk is the file system that holds a folder.
type disk struct {
	major, minor       uint64
	bytes, freeBytes   uint64
	inodes, freeInodes uint64
}

func readDisk(dir string) (disk, error) {
	var (
		stat  unix.Stat_t
		space unix.Statfs_t
	)
	if err := unix.Stat(dir, &stat); err != nil {
		return disk{}, err
	}
	if err := unix.Statfs(dir, &space); err != nil {
		return disk{}, err
	}
	block := uint64(space.Frsize)
	return disk{
		major: uint64(unix.Major(stat.Dev)), minor: uint64(unix.Minor(stat.Dev)),
		bytes: space.Blocks * block, freeBytes: min(space.Bfree, space.Blocks) * block,
		inodes: space.Files, freeInodes: min(space.Ffree, space.Files),
	}, nil
}

// deviceName returns a name such as /dev/sda1, or the numbers of a device that has none.
func deviceName(major, minor uint64) string {
	numbers := fmt.Sprintf("%d:%d", major, minor)
	if target, err := os.Readlink("/sys/dev/block/" + numbers); err == nil {
		return "/dev/" + filepath.Base(target)
	}
	return numbers
}
