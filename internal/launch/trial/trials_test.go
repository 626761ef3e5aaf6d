package trial

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/host/node"
	pb "github.com/dockshim/dockshim/proto"
)

// trialTime is how long each trial takes, on the test's own clock.
const trialTime = time.Second

var (
	passes   = outcome{result: &pb.TrialResult{DockerRuntime: wrapper.ShimRuntime, UserNamespaces: true}}
	noUsers  = outcome{result: &pb.TrialResult{DockerRuntime: wrapper.ShimRuntime}}
	fails    = outcome{result: &pb.TrialResult{Problem: "broken"}}
	timesOut = outcome{result: &pb.TrialResult{Problem: "slow"}, uncertain: true}
	// These two have no result.
	hangs, dockerAway = outcome{}, outcome{uncertain: true}
)

// rig is Trials that end as the test says. They pass unless it says otherwise.
type rig struct {
	*Trials
	t         *testing.T
	dir       string
	current   atomic.Pointer[node.Node]
	described chan struct{}
	shutDown  func()

	scriptMu sync.Mutex
	outcomes map[string]outcome
	began    map[string][]time.Time
}

func test(t *testing.T, body func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, dir: t.TempDir(), described: make(chan struct{}, 1), outcomes: map[string]outcome{}, began: map[string][]time.Time{}}
		r.reload("runc", "other")
		defer func() { r.shutDown() }()
		body(r)
	})
}

func (r *rig) start() {
	r.Trials = newTrials(r.current.Load, r.described, nil, r.trial, r.dir)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = r.Run(ctx) })
	r.shutDown = func() { cancel(); running.Wait() }
	r.Begin()
}

// reload makes the first runtime Docker's default.
func (r *rig) reload(runtimes ...string) {
	daemon := &docker.Daemon{DefaultRuntime: runtimes[0], SharesPIDs: true, FindsShims: true, Runtimes: map[string]docker.Runtime{}}
	for _, name := range runtimes {
		daemon.Runtimes[name] = docker.Runtime{Command: []string{name}}
	}
	daemon.Runtimes["alias"] = daemon.Runtimes[runtimes[0]]
	r.current.Store(&node.Node{Daemon: daemon})
	select {
	case r.described <- struct{}{}:
	default:
	}
}

func (r *rig) set(runtime string, o outcome) {
	r.scriptMu.Lock()
	defer r.scriptMu.Unlock()
	r.outcomes[runtime] = o
}

func (r *rig) trial(ctx context.Context, _ *node.Node, runtime string) (outcome, error) {
	r.scriptMu.Lock()
	o, scripted := r.outcomes[runtime]
	r.began[runtime] = append(r.began[runtime], time.Now())
	r.scriptMu.Unlock()
	time.Sleep(trialTime)
	switch {
	case !scripted:
		return passes, nil
	case o.result != nil:
		return o, nil
	case !o.uncertain:
		<-ctx.Done()
	}
	return fails, errors.New("no Docker")
}

func (r *rig) trials(runtime string) []time.Time {
	synctest.Wait()
	r.scriptMu.Lock()
	defer r.scriptMu.Unlock()
	return slices.Clone(r.began[runtime])
}

func (r *rig) wantTrials(runtime string, want int) {
	r.t.Helper()
	if got := len(r.trials(runtime)); got != want {
		r.t.Errorf("%s had %d trials, want %d", runtime, got, want)
	}
}

func (r *rig) wantResult(runtime string, want grade, wait time.Duration) {
	r.t.Helper()
	began := time.Now()
	result, err := r.Await(r.t.Context(), runtime)
	if waited := time.Since(began); err != nil || gradeOf(result) != want || waited != wait {
		r.t.Errorf("a pod on %s got {%v}, %v after %v; want grade %d after %v", runtime, result, err, waited, want, wait)
	}
}

func (r *rig) wantReport(handler string, want grade) {
	r.t.Helper()
	synctest.Wait()
	if result := r.Latest(r.current.Load(), handler); result == nil || gradeOf(result) != want {
		r.t.Errorf("the report of %q is {%v}, want grade %d", handler, result, want)
	}
}

func (r *rig) wantSettledAfter(want time.Duration) {
	r.t.Helper()
	began := time.Now()
	<-r.Known()
	if got := time.Since(began); got != want {
		r.t.Errorf("settled after %v, want %v", got, want)
	}
}

func TestOnlyAChangeOfDockerRepeatsATrial(t *testing.T) {
	test(t, func(r *rig) {
		r.start()
		r.wantResult("runc", complete, trialTime)
		r.Invalidate()
		time.Sleep(time.Hour)
		r.wantResult("alias", complete, 0)
		r.wantReport("", complete)
		r.wantTrials("runc", 1)
		r.wantTrials("alias", 0)

		r.set("runc", fails)
		r.reload("runc", "other")
		r.wantTrials("other", 2)
		r.wantReport("", complete)
		r.wantResult("runc", failed, trialTime)
		r.wantReport("", failed)
	})
}

func TestAChangeOfTheWrappersProgramRepeatsTheTrial(t *testing.T) {
	for name, change := range map[string]func(first, second string) error{
		"removed":        func(first, _ string) error { return os.Remove(first) },
		"not executable": func(first, _ string) error { return os.Chmod(first, 0o600) },
		"shadowed":       func(_, second string) error { return os.WriteFile(second, nil, 0o700) },
		"replaced": func(first, second string) error {
			return errors.Join(os.WriteFile(second, nil, 0o700), os.Rename(second, first))
		},
	} {
		t.Run(name, func(t *testing.T) {
			first, second := filepath.Join(t.TempDir(), "shim"), filepath.Join(t.TempDir(), "shim")
			test(t, func(r *rig) {
				if err := os.WriteFile(first, nil, 0o700); err != nil {
					r.t.Fatal(err)
				}
				r.set("runc", outcome{result: passes.result, programs: statPrograms(first, second)})
				r.start()
				r.wantResult("runc", complete, trialTime)
				r.Invalidate()
				r.wantTrials("runc", 1)
				r.set("runc", fails)
				if err := change(first, second); err != nil {
					r.t.Fatal(err)
				}
				r.Invalidate()
				r.wantTrials("runc", 2)
				r.wantResult("runc", failed, trialTime)
			})
		})
	}
}

func TestEveryFailureIsRetriedWithBackoff(t *testing.T) {
	for name, o := range map[string]outcome{"the hook": fails, "user namespaces": noUsers, "a timeout": timesOut} {
		t.Run(name, func(t *testing.T) {
			test(t, func(r *rig) {
				r.set("other", o)
				r.start()
				time.Sleep(trialTime + firstRetry + trialTime/2)
				r.wantTrials("other", 2)
				r.wantResult("other", gradeOf(o.result), 0)
				time.Sleep(2 * time.Hour)
				began := r.trials("other")
				for i, want := 1, firstRetry; i < len(began); i, want = i+1, min(2*want, lastRetry) {
					if got := began[i].Sub(began[i-1]) - trialTime; got != want {
						r.t.Errorf("retry %d came after %v, want %v", i, got, want)
					}
				}
				r.set("other", passes)
				time.Sleep(2 * time.Hour)
				r.wantReport("other", complete)
				r.wantTrials("other", len(began)+1)
			})
		})
	}
}

func TestAFeatureIsNotLostOnWeakGrounds(t *testing.T) {
	t.Run("a retry", func(t *testing.T) {
		test(t, func(r *rig) {
			r.set("runc", noUsers)
			r.start()
			r.wantResult("runc", withoutUsers, trialTime)
			r.set("runc", fails)
			time.Sleep(time.Minute)
			r.wantReport("", withoutUsers)
		})
	})
	for name, o := range map[string]outcome{"a timeout": timesOut, "an outage": dockerAway} {
		t.Run(name, func(t *testing.T) {
			test(t, func(r *rig) {
				r.start()
				r.wantResult("runc", complete, trialTime)
				r.set("runc", o)
				r.reload("runc")
				time.Sleep(time.Minute)
				r.wantReport("", complete)
				r.set("runc", fails)
				time.Sleep(lastRetry)
				r.wantReport("", failed)
			})
		})
	}
	t.Run("a new default runtime", func(t *testing.T) {
		test(t, func(r *rig) {
			r.start()
			r.wantResult("runc", complete, trialTime)
			r.wantReport("", complete)
			r.reload("gpu", "runc")
			r.wantReport("", complete)
			r.wantResult("gpu", complete, trialTime)
		})
	})
}

func TestWhenTheNodeIsSettled(t *testing.T) {
	t.Run("after a boot, and a restart", func(t *testing.T) {
		test(t, func(r *rig) {
			r.start()
			r.wantSettledAfter(trialTime)
			r.wantReport("other", complete)
			r.shutDown()
			r.start()
			r.wantSettledAfter(0)
			r.wantReport("", complete)
		})
	})
	t.Run("beside a runtime that hangs", func(t *testing.T) {
		test(t, func(r *rig) {
			r.set("other", hangs)
			r.start()
			r.wantSettledAfter(trialTime + othersTimeout)
			if result := r.Latest(r.current.Load(), "other"); result != nil {
				r.t.Errorf("its report is {%v}, want none", result)
			}
			ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
			defer cancel()
			if _, err := r.Await(ctx, "other"); !errors.Is(err, context.DeadlineExceeded) {
				r.t.Errorf("a pod on it got %v, want its deadline", err)
			}
		})
	})
	t.Run("with gVisor as the default", func(t *testing.T) {
		test(t, func(r *rig) {
			r.reload("runsc")
			delete(r.current.Load().Runtimes, "alias")
			r.start()
			r.wantSettledAfter(trialTime)
			r.wantTrials("runsc", 0)
			r.wantTrials("runc", 1)
		})
	})
}

func TestAWaitingPodFollowsAReload(t *testing.T) {
	test(t, func(r *rig) {
		r.set("runc", hangs)
		r.start()
		time.AfterFunc(time.Minute, func() {
			r.set("runc", passes)
			r.reload("runc")
		})
		r.wantResult("runc", complete, time.Minute+trialTime)
	})
}
