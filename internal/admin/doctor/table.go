package doctor

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/docker/go-units"

	pb "github.com/dockshim/dockshim/proto"
)

// StatusTable lays a status out for people.
func StatusTable(status *pb.StatusResponse) string {
	return table(func(w io.Writer) {
		fmt.Fprintf(w, "dockshim:\t%s\n", status.GetVersion())
		if d := status.GetDocker(); d != nil {
			fmt.Fprintf(w, "Docker:\t%s, API %s, %s image store\n", d.GetVersion(), d.GetApiVersion(), d.GetImageStore())
			fmt.Fprintf(w, "Cgroups:\tv%d, %s driver\n", status.GetCgroupVersion(), d.GetCgroupDriver())
		}
		if h := status.GetHolder(); h != nil {
			fmt.Fprintf(w, "Pod holder:\t%s: %s\n", h.GetKind(), oneLine(h.GetReason()))
			fmt.Fprintf(w, "Pod monitor:\t%s\n", oneLine(h.GetMonitor()))
		}
		if status.MirrorAgeSeconds != nil {
			fmt.Fprintf(w, "Docker answered:\t%.1fs ago\n", status.GetMirrorAgeSeconds())
		}
		if c := status.GetCounts(); c != nil {
			fmt.Fprintf(w, "Pods:\t%d, %d ready\n", c.GetPods(), c.GetReadyPods())
			fmt.Fprintf(w, "Containers:\t%d, %d running\n", c.GetContainers(), c.GetRunningContainers())
		} else {
			fmt.Fprintf(w, "Pods:\tunknown: %s\n", oneLine(status.GetCountsError()))
		}
		if i := status.GetImages(); i != nil {
			fmt.Fprintf(w, "Images:\t%d, %s; the kubelet can't free %d, %s\n",
				i.GetCount(), units.BytesSize(float64(i.GetBytes())), i.GetPinnedCount(), units.BytesSize(float64(i.GetPinnedBytes())))
		}
		writeRuntime(w, status.GetRuntime())
	})
}

func writeRuntime(w io.Writer, runtime *pb.RuntimeInfo) {
	fmt.Fprintf(w, "Runtime kept in:\t%s\n", cmp.Or(runtime.GetTarget(), "nothing is moved without --runtime-cgroups"))
	if runtime.GetCgroup() != "" {
		fmt.Fprintf(w, "For the kubelet:\t--runtime-cgroups=%s\n", runtime.GetCgroup())
	}
	if usage := runtime.GetUsage(); usage != nil {
		limit := "no limit"
		if usage.GetMemoryLimitBytes() > 0 {
			limit = "limit " + units.BytesSize(float64(usage.GetMemoryLimitBytes()))
		}
		fmt.Fprintf(w, "Its usage:\t%.1fs of CPU, %s working set, %s\n",
			usage.GetCpuSeconds(), units.BytesSize(float64(usage.GetWorkingSetBytes())), limit)
	}
	for _, note := range runtime.GetNotes() {
		fmt.Fprintf(w, "Note:\t%s\n", oneLine(note))
	}
	if len(runtime.GetProcesses()) > 0 {
		fmt.Fprint(w, "\nROLE\tPID\tNAME\tOOM SCORE\tCGROUP\n")
	}
	for _, p := range runtime.GetProcesses() {
		fmt.Fprintf(w, "%s\t%d\t%s\t%d\t%s\n", p.GetRole(), p.GetPid(), p.GetName(), p.GetOomScoreAdj(), p.GetCgroup())
	}
}

// Table lays findings out for people.
func Table(findings []*pb.Finding) string {
	return table(func(w io.Writer) {
		for _, f := range findings {
			fmt.Fprintf(w, "%s\t%s\t%s\n", f.GetLevel(), f.GetCheck(), oneLine(f.GetDetail()))
			if f.GetRemedy() != "" {
				fmt.Fprintf(w, "\t\tto fix: %s\n", f.GetRemedy())
			}
		}
	})
}

func table(write func(io.Writer)) string {
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	write(w)
	_ = w.Flush() // a Builder takes everything
	return out.String()
}

func oneLine(text string) string { return strings.ReplaceAll(text, "\n", "; ") }
