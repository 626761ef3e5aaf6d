package cgroup

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/cgroups"
)

func TestDetailsAreFreshAndKeepToTheirOwnBudget(t *testing.T) {
	for _, budget := range []int64{0, 2, 100} {
		h := fixture(t, "v2")
		h.spareDetailFDs.Store(budget)
		dir, r := h.dir("", app), h.Reader(app)
		_, err := r.Usage()
		check(t, err)
		polled := h.spareFDs.Load()

		check(t, os.Remove(dir+"/io.stat"))
		_, before, err := r.Details()
		check(t, err)
		put(t, dir+"/pids.current", "7\n")
		put(t, dir+"/memory.events", "max 3\noom 9\noom_kill 4\n")
		put(t, dir+"/io.stat", "8:0 \n8:16 rbytes=1 wbytes=2 rios=3 wios=4 dbytes=5 dios=6\n") // its controller was enabled
		_, d, err := r.Details()
		if err != nil || before.Disks != nil || d.Threads != 7 || d.LimitHits != 3 || d.OOMKills != 4 || !slices.Equal(d.Disks, []DiskIO{{Major: 8}, {8, 16, 3, 4, 1, 2}}) {
			t.Errorf("budget %d: got %+v, then %+v, %v", budget, before, d, err)
		}
		if held := int64(len(r.details)); held > budget || held < min(budget, 2) || h.spareFDs.Load() != polled {
			t.Errorf("budget %d: %d descriptors are held, and the polled files' budget went from %d to %d", budget, held, polled, h.spareFDs.Load())
		}
		r.Close()
		if h.spareDetailFDs.Load() != budget {
			t.Errorf("budget %d: %d is left after Close", budget, h.spareDetailFDs.Load())
		}
	}
}

func TestDetailsOfHugePagesAndOfCFQ(t *testing.T) {
	v1, v2 := fixture(t, "v1"), fixture(t, "v2")
	var want1, want2 []HugepageUsage
	for _, size := range cgroups.HugePageSizes() {
		put(t, v1.dir("hugetlb", app)+"/hugetlb."+size+".usage_in_bytes", "10\n")
		put(t, v1.dir("hugetlb", app)+"/hugetlb."+size+".max_usage_in_bytes", "20\n")
		put(t, v2.dir("", app)+"/hugetlb."+size+".current", "30\n")
		want1, want2 = append(want1, HugepageUsage{size, 10, 20}), append(want2, HugepageUsage{size, 30, 30})
	}
	put(t, v1.dir("blkio", app)+"/blkio.io_serviced_recursive", strings.Repeat("8:0 Sync 0\n", 1000)+"8:0 Read 1\n8:0 Write 2\nTotal 3\n") // longer than one read
	put(t, v1.dir("blkio", app)+"/blkio.io_service_bytes_recursive", "8:0 Read 10\n8:0 Write 20\nTotal 30\n")
	put(t, v1.dir("blkio", app)+"/blkio.throttle.io_serviced", "8:0 Read 9\nTotal 9\n")
	for h, want := range map[*Host][]HugepageUsage{v1: want1, v2: want2} {
		r := h.Reader(app)
		defer r.Close()
		if _, d, err := r.Details(); err != nil || !slices.Equal(d.Hugepages, want) || h == v1 && !slices.Equal(d.Disks, []DiskIO{{8, 0, 1, 2, 10, 20}}) {
			t.Errorf("v2 %v: got %+v, %v", h.V2(), d, err)
		}
	}
}
