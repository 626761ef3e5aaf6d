package container_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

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
	*rig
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
		fault := m.engine.Inject(dockertest.Fault{Route: route, Nth: 1, Do: action, Match: func(r dockertest.Request) bool { return !isProbe(r.ID) }})
		_ = act()
		fault.Lift()
		if m.random.IntN(2) == 0 {
			m.crash()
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
		m.ids[name], err = m.Create(m.Context(), request(podID, name))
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
		m.call(dockertest.ContainerStart, starts, func() error { return m.Start(ctx, id) })
		if starts {
			c.state = running
		}
	case 10:
		m.call(dockertest.ContainerKill, true, func() error { return m.Stop(ctx, id, 0) })
		c.end(killed)
	case 11:
		m.must(m.Remove(ctx, id))
		delete(m.containers, name)
	case 12, 13:
		c.shares = 2 + m.random.Int64N(1000)
		m.call(dockertest.ContainerUpdate, true, func() error {
			return m.Limits.Update(ctx, id, &runtimeapi.LinuxContainerResources{CpuShares: c.shares})
		})
	case 14:
		m.stopPod(c.pod)
	case 15:
		m.restart()
	default:
		m.meddle(name, choice)
		return
	}
	m.must(m.agrees()) // A call's effect shows as soon as it returns.
}

func (m *model) stopPod(podID string) {
	m.call(dockertest.ContainerKill, true, func() error { return m.Pods.Stop(m.Context(), podID, m.Store) })
	for _, c := range m.containers {
		if c.pod == podID {
			c.end(killed)
		}
	}
	m.serial++
	next := m.runPod(m.serial)
	m.ready[podID], m.ready[next], m.podIDs = false, true, append(m.podIDs, next, next, next)
}

// meddle changes Docker behind our back, at times while dockshim is down.
func (m *model) meddle(name string, choice int) {
	if _, inDocker := m.engine.Container(m.ids[name]); !inDocker {
		return
	}
	down := m.random.IntN(3) == 0
	if down {
		m.stop()
	}
	if choice != 16 {
		m.must(m.engine.Exit(m.ids[name], choice-17))
		m.containers[name].end(int64(choice - 17))
	}
	if choice == 16 || m.random.IntN(3) == 0 {
		m.must(m.engine.Remove(m.ids[name]))
		m.containers[name].end(killed)
		if m.containers[name].state != exited {
			delete(m.containers, name) // It never ran, so the kubelet may make it again.
		}
	}
	if down {
		m.restart()
		m.must(m.agrees()) // The cache must not be believed, even for a moment.
	}
	m.eventually(m.agrees)
}

func (m *model) agrees() error {
	listed, err := m.WithPrefix("")
	if len(listed) != len(m.containers) {
		err = errors.Join(err, fmt.Errorf("%d containers are listed, want %d", len(listed), len(m.containers)))
	}
	for _, c := range listed {
		status := m.Status(c)
		name := status.GetMetadata().GetName()
		got := expected{c.Container.GetSandboxId(), status.GetState(), int64(status.GetExitCode()), status.GetResources().GetLinux().GetCpuShares()}
		if want := m.containers[name]; want == nil || got != *want || c.ID != m.ids[name] || c.CgroupParent != "/pods/web" {
			err = errors.Join(err, fmt.Errorf("%s is %+v in %q, want %+v", name, got, c.CgroupParent, want))
		}
	}
	return err
}

func TestContainersFollowAModel(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			m := &model{rig: newRig(t), random: rand.New(rand.NewPCG(seed, 0)), containers: map[string]*expected{}, ids: map[string]string{}}
			m.podIDs = []string{m.runPod(0)}
			m.ready = map[string]bool{m.podIDs[0]: true}
			for range 120 {
				m.act()
			}
			for podID := range m.ready {
				m.must(m.Pods.Remove(t.Context(), podID, m.Store))
			}
			m.must(m.Limits.Upkeep()) // For those that were removed while dockshim was down.
			if left := m.engine.Containers(); len(left) > 0 || len(m.Limits.Records.All()) > 0 {
				t.Errorf("left behind: %+v, and the records %v", left, m.Limits.Records.All())
			}
			if left, err := os.ReadDir(m.dir + "/containers"); err != nil || len(left) > 0 {
				t.Errorf("containers' records: %v, %v", left, err)
			}
		})
	}
}
