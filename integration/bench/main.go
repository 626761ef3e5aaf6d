// Bench measures dockshim beside containerd, and beside CRI-O and cri-dockerd when CRIO and CRI_DOCKERD name their binaries.
//
// One driver that speaks only CRI gives each runtime the same work, in turn, each in a fresh node of its own. Every
// figure is saved as it comes, so a run can be cut short, or repeated in part, and still be reported.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// A run is one runtime on one set-up. Its name is "runtime@store".
type run struct {
	runtime string
	store   testnode.Setup // empty for a runtime that uses no real Docker
}

// The runtimes. fake is dockshim on the fake Engine, and tuned is containerd at its best.
const (
	paused     = "dockshim-pause"
	tuned      = "containerd-tuned"
	dockshim   = "dockshim"
	containerd = "containerd"
	crio       = "cri-o"
	criDockerd = "cri-dockerd"
	fake       = "fake"
)

var (
	stores  = []testnode.Setup{testnode.Overlay2, testnode.Containerd}
	allRuns = []run{
		{fake, ""}, // which takes one turn, and is gone before the others have pods
		{containerd, ""}, {tuned, ""}, {crio, ""},
		{criDockerd, testnode.Containerd}, {paused, testnode.Containerd},
		{dockshim, testnode.Overlay2}, {dockshim, testnode.Containerd}, // which ends with the slow growth to more pods
	}
)

func (r run) String() string { return strings.TrimSuffix(r.runtime+"@"+string(r.store), "@") }

// envRun names the run that this process is to make, and reaches into the node.
const envRun = "DOCKSHIM_BENCH_RUN"

var (
	pods     = flag.Int("pods", 110, "pods to measure with; the other sizes follow from it")
	runNames = flag.String("runs", "all", "runs to make, with commas, from "+fmt.Sprint(allRuns)+"; none only reports")
	parts    = flag.String("sections", "all", "sections to measure, with commas, from "+fmt.Sprint(sectionNames()))
	outDir   = flag.String("out", "bin/bench", "folder for the figures, the report and the chart")
	profiled = flag.Duration("profile", 0, "at the end of a run, profile dockshim for this long while the lists are called")
)

func main() {
	log.SetFlags(log.Ltime)
	flag.Parse()
	if i := slices.IndexFunc(allRuns, func(r run) bool { return r.String() == os.Getenv(envRun) }); i >= 0 {
		node := testnode.New(testnode.Config{NoShim: true})
		node.Run(func(t testnode.T) { measure(t, node, allRuns[i]) })
	}
	if err := runAll(); err != nil {
		log.Fatal(err)
	}
}

func runAll() error {
	if err := checkChoice("-runs", *runNames, append(strings.Fields(strings.Trim(fmt.Sprint(allRuns), "[]")), "none")); err != nil {
		return err
	}
	if err := checkChoice("-sections", *parts, sectionNames()); err != nil {
		return err
	}
	if *pods < 1 {
		return fmt.Errorf("-pods is %d, and must be at least 1", *pods)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(*outDir, 0o755); err != nil {
		return err
	}
	var players []*player
	for _, r := range allRuns {
		if *runNames == "all" { // figures compare only within one run
			_ = os.Remove(figuresFile(r))
		}
	}
	for _, r := range allRuns {
		if !chosen(*runNames, r.String()) {
			continue
		}
		if name := peerVariables[r.runtime]; name != "" && os.Getenv(name) == "" {
			log.Printf("%s: left out, as %s names no binary", r, name)
			continue
		}
		setup := r.store
		if setup == "" {
			setup = testnode.Overlay2 // for its containerd and runc
		}
		cmd := exec.Command(self, os.Args[1:]...)
		cmd.Env = append(os.Environ(), envRun+"="+r.String(), "DOCKSHIM_DOCKER="+string(setup))
		cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
		p, err := join(r, cmd)
		if err != nil {
			return err
		}
		players = append(players, p)
	}
	failed := giveTurns(players)
	if err := writeReport(); err != nil {
		return err
	}
	if len(failed) > 0 {
		return fmt.Errorf("these runs failed: %v", failed)
	}
	return nil
}

func writeReport() error {
	all, err := loadResults()
	if err != nil {
		return err
	}
	report := all.report()
	fmt.Print(report)
	if err := os.WriteFile(filepath.Join(*outDir, "report.md"), []byte(report), 0o644); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(*outDir, "chart.svg"), []byte(all.chart()), 0o644)
}

func chosen(list, name string) bool {
	return list == "all" || slices.Contains(strings.Split(list, ","), name)
}

func checkChoice(flagName, list string, known []string) error {
	for name := range strings.SplitSeq(list, ",") {
		if list != "all" && !slices.Contains(known, name) {
			return fmt.Errorf("%s names %q: want all, or some of %v", flagName, name, known)
		}
	}
	return nil
}
