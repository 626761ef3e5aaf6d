package main

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// results hold the figures of every run.
type results map[run]figures

func loadResults() (results, error) {
	all := results{}
	for _, r := range allRuns {
		var err error
		if all[r], err = loadFigures(r); err != nil {
			return nil, fmt.Errorf("%s: %w", figuresFile(r), err)
		}
	}
	return all, nil
}

// columns are the runs that share the main table.
var columns = []run{
	{dockshim, testnode.Overlay2}, {dockshim, testnode.Containerd},
	{containerd, ""}, {tuned, ""}, {crio, ""}, {criDockerd, testnode.Containerd},
}

// startColumns are those of the tables about starting and ending pods.
var startColumns = slices.Insert(slices.Clone(columns), 2, run{paused, testnode.Containerd})

func (r run) title() string {
	switch r.runtime {
	case paused:
		return "dockshim, pause containers"
	case crio:
		return "CRI-O"
	case tuned:
		return "containerd, tuned"
	case dockshim:
		return "dockshim, " + strings.Replace(string(r.store), "containerd", "containerd store", 1)
	}
	return r.runtime
}

// median is NaN for what was not measured, and so is all that is worked out from it.
func (all results) median(r run, measure string) float64 {
	if f, ok := all[r][measure]; ok {
		return f.Median
	}
	return math.NaN()
}

// A target is a quantity that must lie between two bounds, on each store.
type target struct {
	name        string
	least, most float64
	value       func(store testnode.Setup) float64
}

func (all results) targets() []target {
	ours := func(measure string) func(testnode.Setup) float64 {
		return func(s testnode.Setup) float64 { return all.median(run{dockshim, s}, measure) }
	}
	// containerd counts at its best, as shipped or tuned.
	containerds := func(measure string) float64 {
		shipped, best := all.median(run{containerd, ""}, measure), all.median(run{tuned, ""}, measure)
		if math.IsNaN(best) || shipped < best {
			return shipped
		}
		return best
	}
	speedUp := func(measure string, least float64) target {
		return target{measure + ": times faster than containerd", least, math.Inf(1), func(s testnode.Setup) float64 {
			return containerds(measure) / ours(measure)(s)
		}}
	}
	share := func(measure string, most float64) target {
		return target{measure + ": share of containerd's", 0, most, func(s testnode.Setup) float64 { return ours(measure)(s) / containerds(measure) }}
	}
	besideCRIO := func(measure string) target {
		return target{measure + ": share of CRI-O's", 0, 1, func(s testnode.Setup) float64 { return ours(measure)(s) / all.median(run{crio, ""}, measure) }}
	}
	return []target{
		besideCRIO(onEmptyNode + podStart), besideCRIO(onEmptyNode + podOfThree), besideCRIO(onEmptyNode + shortJob), besideCRIO(logTime), besideCRIO(logCPU),
		{listContainerStats + ": times faster than the fastest peer", 25, math.Inf(1), func(s testnode.Setup) float64 {
			fastest := math.NaN()
			for _, r := range columns {
				if peer := all.median(r, listContainerStats); r.runtime != dockshim && (peer < fastest || math.IsNaN(fastest)) {
					fastest = peer
				}
			}
			return fastest / ours(listContainerStats)(s)
		}},
		speedUp(listPodStats, 15), speedUp(relist, 1), speedUp(containerStatus, 1), speedUp(podStatus, 1), speedUp(listImages, 1),
		{"CPU at rest: points of a core above Docker alone", math.Inf(-1), 1.5, func(s testnode.Setup) float64 { return ours(restCPU)(s) - ours(idleCPU)(s) }},
		{dockerRequests, 0, 0, ours(dockerRequests)},
		share(onEmptyNode+podStart, 0.8), share(podStart, 0.8), share(onEmptyNode+podBurst, 0.75), share(podBurst, 0.75),
		share(onEmptyNode+podRemoval, 0.8), share(podRemoval, 0.8), share(onEmptyNode+execSync, 1), share(execSync, 1),
		share(podMemory(1, helpers), 0.5), share(podMemory(3, helpers), 0.5),
		{podStart + ": ms added by cAdvisor's records", math.Inf(-1), 10, func(s testnode.Setup) float64 { return ours(withRecords)(s) - ours(withoutRecords)(s) }},
		{rss + ": share of cri-dockerd's", 0, 0.6, func(s testnode.Setup) float64 {
			return ours(rss)(s) / all.median(run{criDockerd, testnode.Containerd}, rss)
		}},
		{restart + ": ms", 0, 2000, ours(restart)},
	}
}

func (t target) goal() string {
	if math.IsInf(t.most, 1) {
		return fmt.Sprint("at least ", t.least)
	}
	return fmt.Sprint("at most ", t.most)
}

func (t target) verdict(store testnode.Setup) string {
	switch value := t.value(store); {
	case math.IsNaN(value):
		return "not measured"
	case value < t.least || value > t.most:
		return round(value) + " **missed**"
	default:
		return round(value)
	}
}

// markdown builds the report.
type markdown struct{ strings.Builder }

func (m *markdown) table(title string, header ...string) {
	fmt.Fprintf(m, "\n## %s\n\n", title)
	m.row(header...)
	fmt.Fprintf(m, "|%s\n", strings.Repeat("---|", len(header)))
}

func (m *markdown) row(cells ...string) { fmt.Fprintf(m, "| %s |\n", strings.Join(cells, " | ")) }

func (all results) compare(m *markdown, title string, runs []run, measures ...string) {
	header := []string{""}
	for _, r := range runs {
		header = append(header, r.title())
	}
	m.table(title, header...)
	for _, measure := range measures {
		cells := []string{strings.TrimPrefix(measure, onEmptyNode)}
		for _, r := range runs {
			cells = append(cells, all[r][measure].String())
		}
		m.row(cells...)
	}
}

// size is the number of pods that the figures were measured with.
func (all results) size() int {
	for _, r := range allRuns {
		if f, ok := all[r][podCount]; ok {
			return int(f.Median)
		}
	}
	return 0
}

func (all results) report() string {
	var m markdown
	n := all.size()
	fmt.Fprintf(&m, "%s. %d pods, each with one running and one exited container; %d start at once. Times are median / p99.\n", machine(), n, burst(n))
	all.compare(&m, "Beside the peers", columns,
		listContainerStats, listPodStats, listPodMetrics, metricsSize, relist, containerStatus, podStatus, listImages,
		restCPU, restDaemonCPU, idleCPU, rss, anonymousRSS)
	lives := slices.Concat([]string{podStart}, criSteps, []string{podBurst, podRemoval, execSync, podStartCPU, podRemovalCPU})
	var onEmpty, memories []string
	for _, measure := range slices.Concat(lives, []string{podOfThree, shortJob}) {
		onEmpty = append(onEmpty, onEmptyNode+measure)
	}
	for _, containers := range podSizes {
		for _, part := range memoryParts {
			memories = append(memories, podMemory(containers, part))
		}
	}
	all.compare(&m, "Pods on an empty node", startColumns, append(onEmpty, logTime, logCPU)...)
	all.compare(&m, "Pods beside the standing ones", startColumns, lives...)
	all.compare(&m, "Memory", startColumns, memories...)

	m.table("Targets", "", "Target", "overlay2", "containerd store")
	for _, t := range all.targets() {
		m.row(t.name, t.goal(), t.verdict(stores[0]), t.verdict(stores[1]))
	}

	all.compare(&m, "The floor of ListContainerStats", columns[:2], kernelFloor, decodeFloor)
	cells := []string{"ListContainerStats, in times the kernel's cost"}
	for _, r := range columns[:2] {
		cells = append(cells, strings.ReplaceAll(round(all.median(r, listContainerStats)/all.median(r, kernelFloor)), "NaN", "-"))
	}
	m.row(cells...)
	all.compare(&m, "A pod start on an empty node", []run{columns[1], {tuned, ""}},
		withRecords, withoutRecords, withNRI, withoutNRI, withPlugin, withoutPlugin)

	onDocker, onFake := all[run{dockshim, testnode.Containerd}], all[run{fake, ""}]
	m.table("Growth", "",
		fmt.Sprintf("%d real pods", morePods(n)), fmt.Sprintf("Times the cost of %d (work: %.1f)", n, float64(morePods(n))/float64(n)),
		fmt.Sprintf("Fake Engine: %d pods, %d exited containers", n*fakeFactor, fakeExited(n*fakeFactor)),
		fmt.Sprintf("Times the cost of a tenth of that (work: %d)", fakeFactor))
	growth := func(small, large figure) string {
		if small.Samples == 0 || large.Samples == 0 {
			return "-"
		}
		return fmt.Sprintf("%.1f", large.Median/small.Median)
	}
	for _, measure := range []string{relist, listContainerStats, listPodStats, restart, descriptors, rss} {
		more, large := onDocker[moreReal+measure], onFake[fakeLarge+measure]
		m.row(measure, more.String(), growth(onDocker[measure], more), large.String(), growth(onFake[fakeSmall+measure], large))
	}
	all.besideTheBaseline(&m)
	return m.String()
}

func machine() string {
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo") // the model is left out where it is not known
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	_, model, _ := strings.Cut(string(cpuinfo), "model name\t: ")
	model, _, _ = strings.Cut(model, "\n")
	release, _, _ := strings.Cut(strings.TrimSpace(string(kernel)), "-")
	version := 1
	if cgroupV2() {
		version = 2
	}
	return fmt.Sprintf("%d cores (%s), Linux %s, cgroup v%d", runtime.NumCPU(), model, release, version)
}
