// Package coretest lets tests use the real owners of pods and containers, with their launchers, without root.
// Docker is the fake Engine, so no container has a process and each pod's monitor has nothing to do.
package coretest

import (
	"cmp"
	"context"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/docker/docker/api/types/events"

	"github.com/dockshim/dockshim/internal/admin/takeover"
	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/core/image"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
	"github.com/dockshim/dockshim/internal/docker/logcopy"
	"github.com/dockshim/dockshim/internal/docker/mirror"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/node"
	"github.com/dockshim/dockshim/internal/launch/monitored"
	"github.com/dockshim/dockshim/internal/launch/plain"
	"github.com/dockshim/dockshim/internal/launch/wrapped"
	pb "github.com/dockshim/dockshim/proto"
)

const (
	timeout = time.Minute
	// Image is the one that Request asks for.
	Image = "app:1"
	// Parent is the cgroup of every pod.
	Parent = "/pods/web"
)

// Passed and Failed are results of the trial. They give new pods a holder process, and a pause container.
var (
	Passed = &pb.TrialResult{DockerRuntime: wrapper.ShimRuntime, RecursiveReadOnly: true, UserNamespaces: true}
	Failed = &pb.TrialResult{Problem: "the test says so"}
)

// Plugins are as nri.Host is.
type Plugins interface {
	pod.Plugins
	container.Plugins
	DockerConnected()
	Run(context.Context, *pod.Store, *container.Store, func() *node.Node) error
}

// A Rig is one node. Its pods are on the host's network, and its cgroups are a folder of plain files.
type Rig struct {
	*testing.T
	Engine *dockertest.Engine
	Kernel *Kernel
	Dir    string
	Home   control.Home
	Edits  oci.Store
	// Trial is what each trial finds from now on.
	Trial *pb.TrialResult
	// NewPlugins, if set, is called at each Restart.
	NewPlugins func() Plugins
	// Unreached counts the starts that failed before our shim binary.
	Unreached atomic.Int64

	// These are of the dockshim that runs now.
	Pods       *pod.Store
	Containers *container.Store
	Monitored  *monitored.Launcher
	Stop       func()
}

// New returns a Rig whose dockshim runs.
func New(t *testing.T, trial *pb.TrialResult) *Rig { return NewWithExec(t, trial, nil) }

// NewWithExec is New, where the command of each of Docker's execs is played by a function.
func NewWithExec(t *testing.T, trial *pb.TrialResult, command dockertest.Command) *Rig {
	r := &Rig{T: t, Engine: dockertest.New(t, dockertest.Options{Shims: true, Exec: command}), Kernel: newKernel(t), Trial: trial, Stop: func() {}}
	dir, err := os.MkdirTemp("", "rig") // The test's name would make a socket's path too long.
	r.Must(err)
	r.Dir, r.Home = dir, control.Home(dir+"/h")
	r.Edits = r.Home.Containers()
	t.Cleanup(func() {
		r.Stop()
		r.Must(os.RemoveAll(dir))
	})
	r.Engine.AddImage(dockertest.Image{RepoTags: []string{"pause:1", Image}})
	r.Must(os.MkdirAll(dir+"/cgroup/memory", 0o700))
	r.Must(os.MkdirAll(string(r.Home.Statuses()), 0o700))
	r.Must(os.Symlink(made[string](r)(os.Executable()), r.Home.Program()))
	r.Restart()
	return r
}

// WithEitherLauncher runs a test on a Rig whose pods are monitored, and on one whose pods are plain.
func WithEitherLauncher(t *testing.T, test func(*Rig)) {
	for name, trial := range map[string]*pb.TrialResult{"monitored": Passed, "plain": Failed} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(New(t, trial))
		})
	}
}

// Await implements pod.Trials.
func (r *Rig) Await(context.Context, string) (*pb.TrialResult, error) { return r.Trial, nil }

// AwaitRecord implements pod.Watcher.
func (*Rig) AwaitRecord(context.Context, string) func() { return func() {} }

// Restart stops dockshim, and wires up another as package shim does.
func (r *Rig) Restart() {
	r.Stop()
	var (
		pods       *pod.Store
		containers *container.Store
		plugins    Plugins
	)
	if r.NewPlugins != nil {
		plugins = r.NewPlugins()
	}
	engine := made[*docker.Client](r)(docker.New(r.Engine.Endpoint(), timeout, nil))
	n := node.Follow(engine, made[*cgroup.Host](r)(cgroup.Open(r.Dir+"/cgroup")))
	images := made[*image.Store](r)(image.New(engine, image.Options{StateDir: r.Dir, Pause: "pause:1", Pods: NoPods{}}))
	logs := made[*logcopy.Logs](r)(logcopy.New(r.Dir, r.Engine.Root))
	processes := pod.NewProcesses(pod.ProcessOptions{
		Dir: r.Dir + "/holders", Kernel: r.Kernel, Node: n, Watcher: r, Changed: func(id string, h *pod.Holder) { pods.Observe(id, h) },
	})
	resume := sync.OnceFunc(func() { _, _ = processes.Resume(context.Background()) })
	m := made[*mirror.Mirror](r)(mirror.Open(mirror.Options{
		Engine: engine, StateDir: r.Dir, Statuses: r.Home.Statuses(), Unmarked: takeover.Describe, Heard: func(events.Message) {},
		Changed: func(before, after *translate.Object) {
			if o := cmp.Or(after, before); o.Sandbox != nil {
				pods.Observe(o.ID, pod.DescribePause(n(), after))
			} else {
				containers.Observe(o.ID, after)
			}
		},
		Connected: func() {
			resume()
			containers.Connected()
		},
	}))
	monitors := monitored.NewMonitors(r.Home, func(context.Context, int) error { return nil })
	holders := pod.NewHolders(pod.HolderOptions{Engine: engine, Docker: m, Node: n, Images: images, Trials: r, Monitors: monitors, Watcher: r, Processes: processes})
	pods = made[*pod.Store](r)(pod.Open(pod.Options{StateDir: r.Dir, Holders: holders, Plugins: plugins, Changed: func(_, _ *pod.Pod) {}}))
	direct := plain.New(engine, m, logs, n)
	r.Monitored = monitored.New(monitored.Options{Plain: direct, Docker: m, Monitors: monitors, Node: n, StateDir: r.Dir, Unreached: func() { r.Unreached.Add(1) }})
	containers = made[*container.Store](r)(container.Open(container.Options{
		StateDir: r.Dir, Docker: m, Node: n, Pods: pods, Images: images, Watcher: r, Plugins: plugins, Changed: func(_, _ *container.Container) {},
		Launchers: map[pb.Launcher]container.Launcher{
			pb.Launcher_MONITORED: r.Monitored, pb.Launcher_WRAPPED: wrapped.New(r.Monitored, direct, logs), pb.Launcher_PLAIN: direct,
		},
	}))
	r.Pods, r.Containers = pods, containers

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = m.Run(ctx) })
	running.Go(func() { _ = logs.Run(ctx) })
	r.Stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		processes.Release()
	})
	<-m.Tried()
	if plugins != nil {
		plugins.DockerConnected()
		running.Go(func() { _ = plugins.Run(ctx, pods, containers, n) })
	}
}

func made[T any](r *Rig) func(T, error) T {
	return func(part T, err error) T {
		r.Must(err)
		return part
	}
}

// Crash is a Restart without the cache that a clean stop leaves.
func (r *Rig) Crash() {
	r.Stop()
	r.Must(os.RemoveAll(r.Dir + "/cache"))
	r.Restart()
}

// Must ends the test at an error.
func (r *Rig) Must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// Eventually waits until check passes.
func (r *Rig) Eventually(check func() error) {
	r.Helper()
	for began := time.Now(); check() != nil; time.Sleep(2 * time.Millisecond) {
		if time.Since(began) > timeout {
			r.Must(check())
		}
	}
}

// NoPods is the image.Pods of a store that holds no image for a pod.
type NoPods struct{}

// Containers implements image.Pods.
func (NoPods) Containers() []*translate.Object { return nil }

// Ready implements image.Pods.
func (NoPods) Ready(string) bool { return false }

// Outage implements image.Pods.
func (NoPods) Outage() error { return nil }
