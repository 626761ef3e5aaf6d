package trial

import (
	"time"

	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/host/node"
	pb "github.com/dockshim/dockshim/proto"
)

const firstRetry, lastRetry = 2 * time.Second, 10 * time.Minute

// series is the trial of one runtime on one state of the node, with its retries.
type series struct {
	key     string
	node    *node.Node
	runtime string
	// concluded is closed at the first outcome, and retired when another series takes over.
	concluded, retired chan struct{}

	// The lock of Trials guards these.
	certain  bool     // An outcome has shown how things are.
	programs programs // As they were when a trial last passed.
}

// outcome is what one trial found.
type outcome struct {
	result   *pb.TrialResult
	programs programs
	// uncertain means that a step timed out or lost Docker, as can happen where monitors work.
	uncertain bool
}

// grade orders results by what pods can have.
type grade int

const (
	failed grade = iota
	withoutUsers
	complete
)

func gradeOf(result *pb.TrialResult) grade {
	switch {
	case result.GetDockerRuntime() == "":
		return failed
	case !result.GetUserNamespaces():
		return withoutUsers
	}
	return complete
}

// pursue makes trials until one passes in full.
func (t *Trials) pursue(s *series) {
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		found, err := t.try(t.ctx, s.node, s.runtime)
		if err == nil {
			t.conclude(s, found)
			if gradeOf(found.result) == complete {
				return
			}
		}
		select {
		case <-time.After(delay):
		case <-s.retired:
			return
		case <-t.ctx.Done():
			return
		}
	}
}

// conclude publishes an outcome, unless it would take a feature away on weak grounds.
func (t *Trials) conclude(s *series, found outcome) {
	t.mu.Lock()
	if t.series[s.key] != s {
		t.mu.Unlock()
		return
	}
	earlier, first := t.results[s.key], !calls.IsClosed(s.concluded)
	// A retry is there to win features back. It would otherwise be one more chance of a mishap.
	kept := gradeOf(found.result) < gradeOf(earlier) && (found.uncertain || s.certain)
	if !kept {
		t.results[s.key], s.programs = found.result, found.programs
	}
	s.certain = s.certain || !found.uncertain
	if first {
		close(s.concluded)
	}
	t.markIfKnown(t.node())
	t.mu.Unlock()

	switch result := found.result; {
	case kept:
		klog.InfoS("The trial went wrong, and its last result stands", "runtime", s.runtime, "problem", result.GetProblem()+result.GetUserNamespacesProblem())
		return
	case !first && gradeOf(result) == gradeOf(earlier):
	case gradeOf(result) == failed:
		klog.InfoS("Pods get pause containers, and no monitors", "runtime", s.runtime, "reason", result.GetProblem())
	default:
		klog.InfoS("Pods get monitors", "runtime", s.runtime, "userNamespaces", result.GetUserNamespaces(), "problem", result.GetUserNamespacesProblem())
	}
	if t.store != nil {
		_ = t.store.SaveLazily(s.key, found.result)
	}
}
