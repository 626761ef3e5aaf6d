package runtimecm

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/dockshim/dockshim/internal/host/proc"
)

// exposeBuildSteps gives the steps of `docker build` the OOM score of an ordinary container. BuildKit sets
// none, so they inherit dockerd's, and the kernel would kill every pod before a build that runs away.
func (d daemons) exposeBuildSteps() {
	if !d.dockerd.alive() {
		return
	}
	for _, child := range d.dockerd.children() {
		if child.pid != d.containerd.pid && child.name != roleContainerd { // Pods are below that.
			child.exposeContained()
		}
	}
}

func (p process) exposeContained() {
	for _, child := range p.children() {
		if score, err := child.oomScore(); err == nil && score < 0 && !child.inOurPIDNamespace() && child.alive() {
			_ = os.WriteFile(proc.Path(child.pid, "oom_score_adj"), []byte("0"), 0) // It may have ended.
		}
		child.exposeContained()
	}
}

func (p process) children() (children []process) {
	lists, _ := filepath.Glob(proc.Path(p.pid, "task/*/children")) // Each thread lists its own.
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(text)) {
			pid, _ := strconv.Atoi(field)
			if child, ok := identify(pid, roleHelper); ok {
				children = append(children, child)
			}
		}
	}
	return children
}
