package doctor

import (
	"fmt"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"

	"github.com/dockshim/dockshim/internal/host/node"
	pb "github.com/dockshim/dockshim/proto"
)

// collectionTarget is the share of the disk in use that the kubelet's image collection aims for by default.
const collectionTarget = 0.8

func checkImages(report node.Report) *pb.Finding {
	var disk unix.Statfs_t
	if err := unix.Statfs(report.ImageDir, &disk); err != nil {
		return check("images").warn(fmt.Sprintf("cannot read the disk of %s: %v", report.ImageDir, err), "run dockshim where it can see Docker's data-root")
	}
	return judgeImages(report, disk.Blocks*uint64(disk.Bsize), disk.Bavail*uint64(disk.Bsize))
}

// judgeImages warns if the disk would be too full even once the kubelet had collected all that it may.
func judgeImages(report node.Report, diskBytes, freeBytes uint64) *pb.Finding {
	const c check = "images"
	const remedy = "see docker system df, then use docker rmi, docker image prune --all or docker builder prune; " +
		"if this Docker serves only Kubernetes, set --collect-all-images"
	pinned := report.PinnedImages
	detail := fmt.Sprintf("the kubelet can't free %s, in %d of %d images", units.BytesSize(float64(pinned.Bytes)), pinned.Count, report.Images.Count)
	used, collectable := float64(diskBytes-freeBytes), float64(report.Images.Bytes-pinned.Bytes)
	switch {
	case pinned.Count == 0:
		return c.ok("the kubelet may collect any that is unused")
	case used-collectable > collectionTarget*float64(diskBytes):
		return c.warn(fmt.Sprintf("their disk is %.0f%% full, so pods may be evicted, and %s", 100*used/float64(diskBytes), detail), remedy)
	}
	return c.ok(detail + "; docker rmi or docker image prune --all frees those that are unused")
}
