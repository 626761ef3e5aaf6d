package runtimecm

import (
	"bytes"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/containerd/errdefs"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

func wantHeld(t *testing.T, target *fakePlacement, want ...int) {
	t.Helper()
	slices.Sort(want)
	if got := slices.Sorted(maps.Keys(target.held)); !slices.Equal(got, want) {
		t.Errorf("moved %v, want %v", got, want)
	}
}

func wantNote(t *testing.T, m *Manager, text string) {
	t.Helper()
	if notes := strings.Join(m.Status().Notes, "\n"); !strings.Contains(notes, text) {
		t.Errorf("no note says %q:\n%s", text, notes)
	}
}

func TestOnlyTheRuntimeIsMoved(t *testing.T) {
	s := newStage(t)
	dockerd, _ := s.start(s.dockerd(), "runc", "workload")
	containerd, _ := s.start(s.command("containerd", s.path("containerd.sock")))
	shim, _ := s.start(s.shim("moby", "containerd.sock"), "workload")
	must(t, os.Symlink(s.path("containerd.sock"), s.path("alias.sock")))
	remapped, _ := s.start(s.shim("moby-1000.1000", "alias.sock"))
	other, _ := s.start(s.command("containerd", s.path("other.sock")))
	s.start(s.shim("moby", "other.sock"))
	s.start(s.shim("k8s.io", "containerd.sock"))
	s.start(s.command("dockerd", s.path("other-docker.sock")), "docker-proxy")

	m, target := s.manager()
	m.pass(t.Context())
	wantHeld(t, target, dockerd[0], dockerd[1], containerd[0], shim[0], remapped[0])
	wantNote(t, m, `namespace "k8s.io" are left alone`)
	wantNote(t, m, "containerd with PID "+strconv.Itoa(other[0])+" is left alone")
	if got := m.Status().Processes; len(got) != 5 || got[0].Role != "dockerd" || int(got[1].Pid) != containerd[0] {
		t.Errorf("status lists %+v", got)
	}
}

func TestIdlePassLooksOnlyAtTheDaemons(t *testing.T) {
	s := newStage(t)
	s.start(s.dockerd(), "docker-proxy")
	s.start(s.command("containerd", s.path("containerd.sock")))
	m, target := s.manager()
	m.pass(t.Context())
	m.pass(t.Context()) // the sweep that finds nothing more
	target.asked = 0
	m.pass(t.Context())
	if target.asked != 2 {
		t.Errorf("looked at %d processes, want 2", target.asked)
	}
}

func TestRestartedDaemonsAreMovedAgain(t *testing.T) {
	s := newStage(t)
	m, target := s.manager()
	m.pass(t.Context())
	wantNote(t, m, "dockerd is not found")
	for range 2 {
		clear(target.held)
		dockerd, stopDockerd := s.start(s.dockerd())
		for range 2 {
			containerd, stop := s.start(s.command("containerd", s.path("containerd.sock")))
			shim, stopShim := s.start(s.shim("moby", "containerd.sock"))
			m.pass(t.Context())
			wantHeld(t, target, dockerd[0], containerd[0], shim[0])
			stop()
			stopShim()
			delete(target.held, containerd[0])
			delete(target.held, shim[0])
		}
		stopDockerd()
	}
}

func TestOneFailureIsLoggedOnceAndStopsNothing(t *testing.T) {
	var log bytes.Buffer
	klog.SetLogger(textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&log))))
	defer klog.ClearLogger()
	s := newStage(t)
	dockerd, _ := s.start(s.dockerd(), "docker-proxy")
	containerd, _ := s.start(s.command("containerd", s.path("containerd.sock")))
	m, target := s.manager()
	target.refuses = dockerd[0]
	for range 4 {
		m.pass(t.Context())
	}
	wantHeld(t, target, dockerd[1], containerd[0])
	if n := strings.Count(log.String(), "cannot move dockerd"); n != 1 {
		t.Errorf("logged %d times:\n%s", n, &log)
	}
	target.refuses = 0
	m.pass(t.Context())
	wantHeld(t, target, dockerd[0], dockerd[1], containerd[0])
	if notes := strings.Join(m.Status().Notes, "\n"); strings.Contains(notes, "cannot move") {
		t.Errorf("the note outlives the failure: %s", notes)
	}
}

func TestFindDockerd(t *testing.T) {
	activated := func(s stage, silent string) int {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: s.path("docker.sock")})
		must(s.TB, err)
		s.Cleanup(func() { listener.Close() })
		file, err := listener.File()
		must(s.TB, err)
		defer file.Close()
		cmd := s.command("dockerd", "fd")
		cmd.ExtraFiles, cmd.Env = []*os.File{file}, append(cmd.Env, envSilent+"="+silent)
		pids, _ := s.start(cmd)
		return pids[0]
	}
	for name, start := range map[string]func(stage) int{
		"socket activation": func(s stage) int { return activated(s, "") },
		"silent":            func(s stage) int { return activated(s, "yes") },
		"silent, beside another dockerd": func(s stage) int {
			s.start(s.command("dockerd", s.path("other.sock")))
			return activated(s, "yes")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t)
			want := start(s)
			if d, err := findDockerd(t.Context(), "unix://"+s.path("docker.sock")); err != nil || d.dockerd.pid != want {
				t.Errorf("found %+v, %v; want PID %d", d.dockerd, err, want)
			}
		})
	}
}

func TestHiddenDockerdIsLeftAlone(t *testing.T) {
	s := newStage(t)
	s.start(s.command("socat", s.path("docker.sock")), "dockerd")
	m, target := s.manager()
	// On a busy machine the proxy may miss its turn to answer.
	for tries := 0; tries < 30 && !strings.Contains(strings.Join(m.Status().Notes, ""), "socat"); tries++ {
		m.pass(t.Context())
	}
	wantNote(t, m, "is served by socat")
	m.endpoint = "tcp://127.0.0.1:2375"
	m.pass(t.Context())
	wantNote(t, m, "behind tcp://127.0.0.1:2375")
	wantHeld(t, target)
}

func TestReusedPIDIsNotMoved(t *testing.T) {
	m, target := newStage(t).manager()
	earlier, _ := identify(os.Getpid(), roleShim)
	earlier.started--
	must(t, m.move(earlier))
	wantHeld(t, target)
}

func TestDockerdConfig(t *testing.T) {
	s := newStage(t)
	must(t, os.WriteFile(s.path("daemon.json"), []byte(`{"exec-root":"`+s.dir+`/exec","containerd-namespace":"mine"}`), 0o644))
	pids, _ := s.start(s.command("dockerd", "", "--config-file="+s.path("daemon.json")))
	config := configOf(process{pid: pids[0]})
	if !config.owns("mine") || !config.owns("plugins.moby") || config.owns("moby") || config.owns("") {
		t.Errorf("wrong namespaces: %+v", config)
	}
	if got := config.containerdSocket(); got != "/run/containerd/containerd.sock" {
		t.Errorf("without a containerd of its own: %s", got)
	}
	must(t, os.MkdirAll(s.path("exec/containerd"), 0o755))
	must(t, os.WriteFile(s.path("exec/containerd/containerd.pid"), nil, 0o644))
	if got := config.containerdSocket(); got != s.path("exec/containerd/containerd.sock") {
		t.Errorf("with a containerd of its own: %s", got)
	}
}

func TestBadConfigIsRefused(t *testing.T) {
	for _, config := range []Config{{Cgroup: "/"}, {Cgroup: "/kubepods/x"}, {MemoryLimit: "1GiB"}, {Cgroup: "/x", MemoryLimit: "1MiB"}} {
		if _, err := New(config); !errdefs.IsInvalidArgument(err) {
			t.Errorf("%+v: %v", config, err)
		}
	}
}
