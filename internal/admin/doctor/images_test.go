package doctor

import (
	"strings"
	"testing"

	"github.com/dockshim/dockshim/internal/host/node"
	pb "github.com/dockshim/dockshim/proto"
)

func TestImagesWarnOnlyIfCollectionCannotFreeEnough(t *testing.T) {
	const gib = 1 << 30
	for _, c := range []struct {
		pinned, free uint64
		want         pb.Finding_Level
	}{{38, 50, pb.Finding_OK}, {5, 10, pb.Finding_OK}, {38, 10, pb.Finding_WARN}} {
		report := node.Report{Images: node.ImageTotal{Count: 9, Bytes: 40 * gib}, PinnedImages: node.ImageTotal{Count: 3, Bytes: c.pinned * gib}}
		got := judgeImages(report, 100*gib, c.free*gib)
		if got.GetLevel() != c.want || !strings.Contains(got.GetDetail()+got.GetRemedy(), "docker image prune --all") {
			t.Errorf("%d GiB pinned and %d free: got %v, want %v and how to free them", c.pinned, c.free, got, c.want)
		}
	}
}
