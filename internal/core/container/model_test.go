package container_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/coretest"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

const (
	running = runtimeapi.ContainerState_CONTAINER_RUNNING
	exited  = runtimeapi.ContainerState_CONTAINER_EXITED
	killed  = 137
)

// expected is a container as CRI's rules have it.
type expected struct {
	pod          string
	state        runtimeapi.ContainerState
	code, shares int64
}

type model struct {
	*coretest.Rig
	random     *rand.Rand
	podIDs     []string
	ready      map[string]bool      // By pod id.
	containers map[string]*expected // By name, which is in order of creation.
	ids        map[string]string
	serial     int
}

// call is made as the kubelet makes it: if its reply is lost, or dockshim crashes just after, it is made again.
func (m *model) call(route string, wantSuccess bool, act func() error) {
	m.Helper()
	if m.random.IntN(5) == 0 && wantSuccess {
		action := []dockertest.Action{dockertest.Fail, dockertest.LoseReply}[m.random.IntN(2)]
		fault := m.Engine.Inject(dockertest.Fault{Route: route, Nth: 1, Do: action, Match: func(r dockertest.Request) bool { return !isTransient(r.ID) }})
		_ = act()
		fault.Lift()
		if m.random.IntN(2) == 0 {
			m.Crash()
		}
	}
	if err := act(); (err == nil) != wantSuccess {
		m.Fatalf("%s should succeed: %v, and gave %v", route, wantSuccess, err)
	}
}

func (m *model) create() {
	m.serial++
	podID, name := m.podIDs[m.random.IntN(len(m.podIDs))], fmt.Sprintf("app-%03d", m.serial)
	m.call(dockertest.ContainerCreate, m.ready[podID], func() (err error) {
		m.ids[name], err = m.Containers.Create(m.Context(), m.Request(podID, name))
		return err
	})
	if m.ready[podID] {
		m.containers[name] = &expected{pod: podID}
	}
}

func (e *expected) end(code int64) {
	if e.state == running {
		e.state, e.code = exited, code
	}
}

func (m *model) act() {
	names, ctx := slices.Sorted(maps.Keys(m.containers)), m.Context()
	choice := m.random.IntN(20)
	if choice < 5 || len(names) == 0 {
		m.create()
		return
	}
	name := names[m.random.IntN(len(names))]
	id, c := m.ids[name], m.containers[name]
	switch choice {
	case 5, 6, 7, 8, 9:
		starts := m.ready[c.pod] && c.state != exited
		m.call(dockertest.ContainerStart, starts, func() error { return m.Containers.Start(ctx, id) })
		if starts {
			c.state = running
		}
	case 10:
		m.call(dockertest.ContainerKill, true, func() error { return m.Containers.Stop(ctx, id, 0) })
		c.end(killed)
	case 11:
		m.Must(m.Containers.Remove(ctx, id))
		delete(m.containers, name)
	case 12, 13:
		c.shares = 2 + m.random.Int64N(1000)
		m.call(dockertest.ContainerUpdate, true, func() error {
			return m.Containers.Update(ctx, id, &runtimeapi.LinuxContainerResources{CpuShares: c.shares})
		})
	case 14:
		m.stopPod(c.pod)
	case 15:
		m.Restart()
	default:
		m.meddle(name, choice)
		return
	}
	m.Must(m.agrees()) // A call's effect shows as soon as it returns.
}

func (m *model) stopPod(podID string) {
	m.call(dockertest.ContainerKill, true, func() error { return m.Pods.Stop(m.Context(), podID, m.Containers) })
	for _, c := range m.containers {
		if c.pod == podID {
			c.end(killed)
		}
	}
	m.serial++
	next := m.RunPod(m.serial)
	m.ready[podID], m.ready[next], m.podIDs = false, true, append(m.podIDs, next, next, next)
}

// meddle changes Docker behind our back, at times while dockshim is down.
func (m *model) meddle(name string, choice int) {
	if _, inDocker := m.Engine.Container(m.ids[name]); !inDocker {
		return
	}
	down := m.random.IntN(3) == 0
	if down {
		m.Stop()
	}
	if choice != 16 {
		m.Must(m.Engine.Exit(m.ids[name], choice-17))
		m.containers[name].end(int64(choice - 17))
	}
	if choice == 16 || m.random.IntN(3) == 0 {
		m.Must(m.Engine.Remove(m.ids[name]))
		m.containers[name].end(killed)
		if m.containers[name].state != exited {
			delete(m.containers, name) // It never ran, so the kubelet may make it again.
		}
	}
	if down {
		m.Restart()
		m.Must(m.agrees()) // The cache must not be believed, even for a moment.
	}
	m.Eventually(m.agrees)
}

func (m *model) agrees() error {
	listed, err := m.Containers.List("")
	if len(listed) != len(m.containers) {
		err = errors.Join(err, fmt.Errorf("%d containers are listed, want %d", len(listed), len(m.containers)))
	}
	for _, c := range listed {
		status := c.Status()
		name := status.GetMetadata().GetName()
		got := expected{c.PodID, status.GetState(), int64(status.GetExitCode()), status.GetResources().GetLinux().GetCpuShares()}
		if want := m.containers[name]; want == nil || got != *want || c.ID != m.ids[name] || c.CgroupParent != "/pods/web" {
			err = errors.Join(err, fmt.Errorf("%s is %+v in %q, want %+v", name, got, c.CgroupParent, want))
		}
	}
	return err
}

func TestContainersFollowAModel(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			coretest.WithEitherLauncher(t, func(r *coretest.Rig) { followModel(r, seed) })
		})
	}
}

func followModel(r *coretest.Rig, seed uint64) {
	m := &model{Rig: r, random: rand.New(rand.NewPCG(seed, 0)), containers: map[string]*expected{}, ids: map[string]string{}}
	m.podIDs = []string{m.RunPod(0)}
	m.ready = map[string]bool{m.podIDs[0]: true}
	for range 120 {
		m.act()
	}
	for podID := range m.ready {
		m.Must(m.Pods.Remove(m.Context(), podID, m.Containers))
	}
	// These are for the containers that were removed while dockshim was down.
	m.Must(errors.Join(m.Containers.Upkeep(), m.Monitored.Upkeep(context.Background(), m.Containers.All().Get, false)))
	if left := m.Engine.Containers(); len(left) > 0 || m.Kernel.Made() > 0 {
		m.Errorf("left behind: %+v, and %d cgroups and mounts", left, m.Kernel.Made())
	}
	for _, folder := range []string{m.Dir + "/containers", m.Dir + "/resources", m.Dir + "/edits", m.Dir + "/holders", string(m.Edits)} {
		if left, _ := os.ReadDir(folder); len(left) > 0 {
			m.Errorf("left in %s: %v", folder, left)
		}
	}
}
