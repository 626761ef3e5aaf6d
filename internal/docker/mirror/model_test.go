package mirror_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/admin/takeover"
	"github.com/dockshim/dockshim/internal/core/coretest"
	"github.com/dockshim/dockshim/internal/core/image"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
	"github.com/dockshim/dockshim/internal/docker/mirror"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

const (
	baseImage = "base"
	timeout   = time.Minute
)

// A model is what Docker truly holds. Each change is made to it and to the Engine that the mirror follows.
type model struct {
	t      *testing.T
	random *rand.Rand
	engine *dockertest.Engine
	mirror *mirror.Mirror
	// imageStore follows the same events as the mirror.
	imageStore *image.Store
	dir        string
	stop       func()

	// ages counts each container's starts and exits: 0 is created, odd is running, and even is exited.
	ages   map[string]int
	images map[string]string // tag to id
	// shown holds the containers that the mirror has shown, and so must go on showing while they exist.
	shown  map[string]bool
	serial int
}

// An observer follows one run of the mirror.
type observer struct {
	*model

	mu       sync.Mutex
	observed map[string]*translate.Object // nil once gone
}

func newModel(t *testing.T, seed uint64) *model {
	m := &model{
		t: t, dir: t.TempDir(), random: rand.New(rand.NewPCG(seed, 0)), engine: dockertest.New(t, dockertest.Options{}),
		ages: map[string]int{}, images: map[string]string{}, shown: map[string]bool{},
	}
	m.engine.AddImage(dockertest.Image{RepoTags: []string{baseImage}})
	m.start()
	return m
}

func (m *model) start() {
	client, err := docker.New(m.engine.Endpoint(), timeout, nil)
	m.must(err)
	m.imageStore, err = image.New(client, image.Options{StateDir: m.dir, Pause: baseImage, Pods: coretest.NoPods{}})
	m.must(err)
	follower := &observer{model: m, observed: map[string]*translate.Object{}}
	m.mirror, err = mirror.Open(mirror.Options{
		Engine: client, StateDir: m.dir, Unmarked: takeover.Describe,
		Changed: follower.changed, Connected: m.imageStore.Connected, Heard: m.imageStore.Heard,
	})
	m.must(err)
	ctx, cancel := context.WithCancel(m.t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = m.mirror.Run(ctx) })
	running.Go(func() { _ = m.imageStore.Run(ctx) })
	m.stop = func() {
		cancel()
		running.Wait()
	}
	m.t.Cleanup(m.stop)
}

func (m *model) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

// changed checks that no answer overwrites a newer one, and that nothing comes back from the dead.
func (m *observer) changed(before, after *translate.Object) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if after == nil {
		m.observed[before.ID] = nil
		return
	}
	last, seen := m.observed[after.ID]
	switch {
	case seen && last == nil:
		m.t.Errorf("%.12s is back after its removal", after.ID)
	case seen && before != last:
		m.t.Errorf("the change from %+v does not follow on from %+v", before, last)
	case seen && (after.StartedAt < last.StartedAt || after.StartedAt == last.StartedAt && last.Exited() && !after.Exited()):
		m.t.Errorf("%+v overwrote the newer %+v", after, last)
	}
	m.observed[after.ID] = after
}

func (m *model) pick() (id string, ok bool) {
	// Ids are in order of creation, so that a seed always picks the same.
	ids := slices.Sorted(maps.Keys(m.ages))
	if len(ids) == 0 {
		return "", false
	}
	return ids[m.random.IntN(len(ids))], true
}

func (m *model) create() string {
	m.serial++
	metadata := &runtimeapi.PodSandboxMetadata{Name: "pod", Namespace: "default", Uid: fmt.Sprint(m.serial)}
	spec, err := translate.SandboxSpec(translate.SandboxInput{Config: &runtimeapi.PodSandboxConfig{Metadata: metadata}, PauseImage: baseImage})
	m.must(err)
	seed := dockertest.Container{ID: fmt.Sprintf("%012d%052d", m.serial, 0), Name: spec.Name, Config: *spec.Config, HostConfig: *spec.Host}
	if m.serial%2 == 0 {
		// One of cri-dockerd's containers. Its metadata is in its name, so it keeps that.
		seed.Name, seed.HostConfig = fmt.Sprintf("k8s_app_pod_default_%d_0", m.serial), container.HostConfig{}
		seed.Config.Labels = map[string]string{translate.TypeLabel: "container", "io.kubernetes.sandbox.id": "sandbox"}
	}
	id, err := m.engine.Add(seed)
	m.must(err)
	m.ages[id] = 0
	return id
}

// advance starts a container, or ends it with its age as the exit code.
func (m *model) advance(id string) {
	m.ages[id]++
	if m.ages[id]%2 == 1 {
		m.must(m.engine.StartContainer(id))
	} else {
		m.must(m.engine.Exit(id, m.ages[id]))
	}
}

func (m *model) remove(id string) {
	m.must(m.engine.Remove(id))
	delete(m.ages, id)
}

func (m *model) change() {
	id, ok := m.pick()
	tag := fmt.Sprintf("docker.io/library/image-%d:latest", m.random.IntN(3))
	switch choice := m.random.IntN(12); {
	case choice < 2 || !ok:
		m.create()
	case choice < 7:
		m.advance(id)
	case choice == 7:
		m.remove(id)
	case choice == 8:
		m.must(m.engine.Change(id, events.ActionPause, func(c *dockertest.Container) {
			if c.Running() {
				c.Status = container.StatePaused
			}
		}))
	case choice == 9:
		_, err := m.engine.Add(dockertest.Container{Config: container.Config{Image: baseImage}, Status: container.StateRunning})
		m.must(err) // Somebody else's.
	case choice == 10 || m.images[tag] == "":
		m.images[tag] = m.engine.AddImage(dockertest.Image{RepoTags: []string{tag}})
	default:
		m.must(m.engine.RemoveImage(tag))
		delete(m.images, tag)
	}
}

func (m *model) misbehave() {
	routes := []string{dockertest.ContainerInspect, dockertest.ContainerInspect, dockertest.ContainerList, dockertest.ImageList, dockertest.ImageInspect}
	actions := []dockertest.Action{dockertest.HoldReply, dockertest.HoldReply, dockertest.Fail, dockertest.LoseReply}
	switch m.random.IntN(8) {
	case 0:
		m.engine.DelayEvents(time.Duration(m.random.IntN(20)) * time.Millisecond)
	case 1:
		m.engine.DropEvents(true)
		m.change()
		m.engine.CutEvents()
		m.engine.DropEvents(false)
	case 2:
		m.engine.Down()
		m.change()
		m.must(m.engine.Up())
	default:
		fault := m.engine.Inject(dockertest.Fault{Route: routes[m.random.IntN(len(routes))], Nth: 1, Do: actions[m.random.IntN(len(actions))]})
		time.AfterFunc(time.Duration(m.random.IntN(30))*time.Millisecond, fault.Lift)
	}
}

func (m *model) compare(id string, o *translate.Object) error {
	age, exists := m.ages[id]
	switch {
	case exists != (o != nil && !o.Lost):
		return fmt.Errorf("%.12s exists: %v, but the mirror has %+v", id, exists, o)
	case exists && (o.NeverStarted() != (age == 0) || o.Running() != (age%2 == 1) || o.Exited() && int(o.ExitCode) != age):
		return fmt.Errorf("%.12s is of age %d, but the mirror has %+v", id, age, o)
	}
	return nil
}

// read checks what holds at every moment: a read fails or tells the truth.
func (m *model) read() {
	if id, ok := m.pick(); ok && m.random.IntN(3) == 0 {
		if o, err := m.mirror.Refresh(m.t.Context(), id); err == nil {
			m.must(m.compare(id, o))
		}
	}
	if tag := fmt.Sprintf("docker.io/library/image-%d:latest", m.random.IntN(9)); m.images[tag] != "" {
		if image, err := m.imageStore.Find(m.t.Context(), "image", tag); errdefs.IsNotFound(err) || err == nil && image.ID != m.images[tag] {
			m.t.Fatalf("%s is %s, but the mirror has %+v, %v", tag, m.images[tag], image, err)
		}
	}
	snapshot, err := m.mirror.LastKnown(), m.mirror.Outage()
	if err != nil {
		if !errdefs.IsUnavailable(err) {
			m.t.Fatalf("an outage is reported as %v", err)
		}
		return
	}
	for id := range m.ages {
		present := snapshot.Get(id) != nil
		if m.shown[id] && !present {
			m.t.Fatalf("%.12s exists, and has left the mirror", id)
		}
		m.shown[id] = present
	}
}

func (m *model) agrees() error {
	snapshot, err := m.mirror.LastKnown(), m.mirror.Outage()
	if err != nil {
		return err
	}
	for id := range m.ages {
		err = errors.Join(err, m.compare(id, snapshot.Get(id)))
	}
	if held := len(snapshot.Where(func(o *translate.Object) bool { return !o.Lost })); held != len(m.ages) {
		err = errors.Join(err, fmt.Errorf("the mirror holds %d containers of %d", held, len(m.ages)))
	}
	images, listErr := m.imageStore.List(m.t.Context())
	err = errors.Join(err, listErr)
	tags := map[string]string{}
	for _, image := range images {
		for _, tag := range image.Tags {
			tags[tag] += image.ID
		}
	}
	delete(tags, "docker.io/library/"+baseImage+":latest")
	if all := len(m.engine.Images()); !maps.Equal(tags, m.images) || len(images) != all {
		err = errors.Join(err, fmt.Errorf("the mirror has %d images of %d, and tags %v, want %v", len(images), all, tags, m.images))
	}
	return err
}

func (m *model) converge() {
	m.t.Helper()
	for began := time.Now(); m.agrees() != nil; time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > timeout {
			m.must(m.agrees())
		}
	}
}

func TestMirrorFollowsAModel(t *testing.T) {
	t.Parallel()
	var seeds sync.WaitGroup
	for seed := range uint64(12) {
		// Mostly they wait, so they needn't take turns as parallel tests do.
		seeds.Go(func() {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				m := newModel(t, seed)
				for range 6 {
					m.converge()
					for range 40 {
						if m.random.IntN(6) == 0 {
							m.misbehave()
						}
						m.change()
						m.read()
					}
				}
				m.converge()
			})
		})
	}
	seeds.Wait()
}

func TestRelistHealsEventsDroppedInSilence(t *testing.T) {
	t.Parallel()
	m := newModel(t, 0)
	started, ended, removed, rerun := m.create(), m.create(), m.create(), m.create()
	m.advance(ended)
	m.advance(rerun)
	m.advance(rerun)
	m.converge()
	m.engine.DropEvents(true)
	m.create()
	m.advance(started)
	m.advance(ended)
	m.advance(rerun)
	m.remove(removed)
	m.images["docker.io/library/new:latest"] = m.engine.AddImage(dockertest.Image{RepoTags: []string{"new"}})
	m.converge()
	if _, resyncs := m.mirror.Contact(); resyncs != 1 {
		t.Errorf("%d resyncs: a new connection healed it, not a relist", resyncs)
	}
}

// runProcess makes one of our containers run as a real process, and returns the way to end that.
func (m *model) runProcess() (id string, kill func()) {
	process := exec.CommandContext(m.t.Context(), "sleep", "infinity")
	m.must(process.Start())
	id = m.create()
	m.advance(id)
	m.must(m.engine.Change(id, events.ActionStart, func(c *dockertest.Container) { c.PID = process.Process.Pid }))
	m.converge()
	_, err := m.mirror.Refresh(m.t.Context(), id)
	m.must(err)
	return id, func() {
		m.must(process.Process.Kill())
		_ = process.Wait()
	}
}

func TestLostExitNeedsNoRelist(t *testing.T) {
	t.Parallel()
	m := newModel(t, 0)
	id, kill := m.runProcess()
	defer m.engine.Inject(dockertest.Fault{Route: dockertest.ContainerList, Do: dockertest.Fail}).Lift()
	m.engine.DropEvents(true)
	m.advance(id)
	kill()
	m.converge()
}

func TestAnExitThatDockerDeniesIsAFailureUntilItsRealCodeIsKnown(t *testing.T) {
	t.Parallel()
	m := newModel(t, 0)
	id, kill := m.runProcess()
	m.stop()
	kill()
	endedAt := time.Now()
	wantCode := func(code int32) {
		t.Helper()
		<-m.mirror.Tried()
		for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
			o, err := m.mirror.Refresh(t.Context(), id)
			m.must(err)
			if o.Exited() && o.ExitCode == code {
				return
			} else if o.Exited() || time.Since(began) > timeout {
				t.Fatalf("got %+v, want the exit code %d", o, code)
			}
		}
	}
	m.start()
	wantCode(255)
	m.must(m.engine.Exit(id, 0)) // Made up, as after a stop: it is stamped long after the end.
	wantCode(255)
	m.stop()
	m.start()
	wantCode(255)
	m.must(m.engine.Change(id, "", func(c *dockertest.Container) { c.FinishedAt = endedAt }))
	wantCode(0)
}

func TestARestartServesFromTheCacheAndThenConfirmsIt(t *testing.T) {
	t.Parallel()
	m := newModel(t, 0)
	var ours []string
	for range 8 { // Every other one is cri-dockerd's.
		ours = append(ours, m.create())
		m.remove(m.create())
		m.advance(ours[len(ours)-1])
	}
	rerun := ours[0]
	m.advance(rerun)
	m.converge()
	m.stop()
	m.advance(rerun)
	m.advance(rerun)

	hang := m.engine.Inject(dockertest.Fault{Route: dockertest.ContainerInspect, Do: dockertest.Hang})
	m.start()
	<-m.mirror.Tried()
	for _, id := range ours[1:] {
		if o := m.mirror.LastKnown().Get(id); o == nil || o.Unconfirmed || o.StartedAt == 0 {
			t.Errorf("without an inspect, the mirror has %+v", o)
		}
	}
	hang.Lift()
	m.converge()
}

func TestStaleAnswerNeverWins(t *testing.T) {
	t.Parallel()
	m := newModel(t, 0)
	id := m.create()
	m.converge()
	stale := m.engine.Inject(dockertest.Fault{Route: dockertest.ContainerInspect, Nth: 1, Do: dockertest.HoldReply})
	m.advance(id)
	<-stale.Hit()
	m.advance(id)
	time.AfterFunc(100*time.Millisecond, stale.Lift)
	o, err := m.mirror.Refresh(t.Context(), id)
	m.must(errors.Join(err, m.compare(id, o)))
	stale.Lift()
	m.converge()
}

func TestAStartOutlastsAnInspectThatTimesOut(t *testing.T) {
	t.Parallel()
	m := newModel(t, 0)
	id := m.create()
	m.converge()
	m.engine.DropEvents(true) // The start's own inspect is then the only one.
	m.engine.Inject(dockertest.Fault{Route: dockertest.ContainerInspect, Nth: 1, Do: dockertest.Hang})
	err := m.mirror.Start(t.Context(), id)
	if started := m.mirror.LastKnown().Get(id); err != nil || !started.Running() {
		t.Errorf("the start gave %+v, %v", started, err)
	}
}
