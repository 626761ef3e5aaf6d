package container_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/docker/docker/api/types/events"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/admin/takeover"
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
)

const timeout = time.Minute

// A rig is the owners of pods and containers on a fake Engine. Its pods are on the host's network, and so need no root.
type rig struct {
	*testing.T
	*container.Store
	engine *dockertest.Engine
	dir    string
	stop   func()
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, engine: dockertest.New(t, dockertest.Options{}), dir: t.TempDir(), stop: func() {}}
	r.engine.AddImage(dockertest.Image{RepoTags: []string{"pause:1", "app:1"}})
	r.must(os.MkdirAll(r.dir+"/cgroup/memory", 0o700))
	t.Cleanup(func() { r.stop() })
	r.restart()
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// observer is one run's wiring, which a later run must not share.
type observer struct {
	pauses     pod.Pauses
	containers *container.Store
}

func (o *observer) BeforePublish(before, after *translate.Object) {
	if c := cmp.Or(after, before); c.Sandbox != nil {
		o.containers.Pods.Observe(c.ID, o.pauses.Describe(after))
	} else {
		_ = o.containers.Settle(before, after)
	}
}

func (*observer) AfterPublish(_, _ *translate.Object) {}
func (*observer) Connected()                          {}
func (*observer) Heard(events.Message)                {}

func (r *rig) restart() {
	r.stop()
	engine, err := docker.New(r.engine.Endpoint(), timeout, nil)
	r.must(err)
	cgroups, err := cgroup.Open(r.dir + "/cgroup")
	r.must(err)
	images, err := image.New(engine, image.Options{StateDir: r.dir, Pause: "pause:1"})
	r.must(err)
	wiring := &observer{}
	m, err := mirror.Open(mirror.Options{Engine: engine, StateDir: r.dir, Observer: wiring, Unmarked: takeover.Describe})
	r.must(err)
	wiring.pauses = pod.Pauses{Docker: mirror.Writer{Engine: engine, Mirror: m}, Images: images, Node: node.Follow(engine, cgroups),
		Gate: func(_ context.Context, _ string, start func() error) error { return start() }}
	pods, err := pod.Open(pod.Options{StateDir: r.dir, Holders: wiring.pauses, Changed: func(_, _ *pod.Pod) {}})
	r.must(err)
	logs, err := logcopy.New(r.dir, func() string { return r.dir })
	r.must(err)
	r.Store, err = container.Open(container.Options{
		StateDir: r.dir, Docker: wiring.pauses.Docker, Node: wiring.pauses.Node, Pods: pods, Images: images, Logs: logs,
	})
	r.must(err)
	wiring.containers = r.Store

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = m.Run(ctx) })
	running.Go(func() { _ = logs.Run(ctx) })
	r.stop = func() {
		cancel()
		running.Wait()
	}
	<-m.Tried()
}

// crash is a restart without the cache that a clean stop leaves.
func (r *rig) crash() {
	r.stop()
	r.must(os.RemoveAll(r.dir + "/cache"))
	r.restart()
}

func (r *rig) eventually(check func() error) {
	r.Helper()
	for began := time.Now(); check() != nil; time.Sleep(2 * time.Millisecond) {
		if time.Since(began) > timeout {
			r.must(check())
		}
	}
}

var onHost = &runtimeapi.NamespaceOption{Network: runtimeapi.NamespaceMode_NODE, Pid: runtimeapi.NamespaceMode_CONTAINER}

func (r *rig) runPod(uid int) string {
	id, err := r.Pods.Run(r.Context(), &runtimeapi.RunPodSandboxRequest{Config: &runtimeapi.PodSandboxConfig{
		Metadata: &runtimeapi.PodSandboxMetadata{Name: "web", Namespace: "shop", Uid: fmt.Sprint(uid)}, DnsConfig: &runtimeapi.DNSConfig{},
		Linux: &runtimeapi.LinuxPodSandboxConfig{CgroupParent: "/pods/web", SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{NamespaceOptions: onHost}},
	}}, r.Store)
	r.must(err)
	return id
}

func request(podID, name string) *runtimeapi.CreateContainerRequest {
	return &runtimeapi.CreateContainerRequest{PodSandboxId: podID, Config: &runtimeapi.ContainerConfig{
		Metadata: &runtimeapi.ContainerMetadata{Name: name}, Image: &runtimeapi.ImageSpec{Image: "app:1"}, Command: []string{"sleep"},
		Linux: &runtimeapi.LinuxContainerConfig{SecurityContext: &runtimeapi.LinuxContainerSecurityContext{NamespaceOptions: onHost}},
	}}
}
