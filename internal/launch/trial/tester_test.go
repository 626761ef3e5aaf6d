package trial

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/holder"
	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/core/coretest"
	"github.com/dockshim/dockshim/internal/core/image"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/node"
	pb "github.com/dockshim/dockshim/proto"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bench is a tester on the fake Engine. It lends the test's own process as the holder.
type bench struct {
	*tester
	t      *testing.T
	docker *dockertest.Engine
	reader *image.Reader
	node   *node.Node

	// onStart plays what is below Docker, when a start arrives.
	onStart   func(id string)
	noHolder  error
	borrowed  int
	holder    holder.Spec
	container translate.Spec
}

// newBench checks, when the test ends, that the attempts have left nothing.
func newBench(t *testing.T, timeout time.Duration) *bench {
	b := &bench{t: t, docker: dockertest.New(t, dockertest.Options{}), onStart: func(string) {}}
	b.docker.AddImage(dockertest.Image{RepoTags: []string{"empty:latest"}})
	engine, err := docker.New(b.docker.Endpoint(), 4*timeout, nil)
	must(t, err)
	_, err = engine.Connect(t.Context())
	must(t, err)
	images, err := image.New(engine, image.Options{Pause: "pause", StateDir: t.TempDir(), Pods: coretest.NoPods{}})
	must(t, err)
	root := t.TempDir()
	must(t, os.Mkdir(root+"/memory", 0o700))
	cgroups, err := cgroup.Open(root)
	must(t, err)
	b.reader, b.node = images.Reader, node.Follow(engine, cgroups)()
	b.node.Daemon = recentDocker()
	home := control.Home(t.TempDir())
	must(t, os.Mkdir(string(home.Containers()), 0o700))
	b.tester = &tester{engine: engine, containers: b, holders: b, monitors: b, home: home, edits: home.Containers()}
	b.docker.Inject(dockertest.Fault{Route: dockertest.ContainerStart, Match: func(r dockertest.Request) bool {
		b.onStart(r.ID)
		return false
	}})
	t.Cleanup(func() {
		if edits, err := os.ReadDir(string(b.edits)); err != nil || len(edits)+len(b.docker.Containers())+b.borrowed > 0 {
			t.Errorf("left are %d edits (%v), %d containers and %d holders", len(edits), err, len(b.docker.Containers()), b.borrowed)
		}
	})
	return b
}

func (b *bench) Borrow(_ context.Context, spec holder.Spec, use func(string, int, string) error) error {
	if b.noHolder != nil {
		return b.noHolder
	}
	b.holder = spec
	b.borrowed++
	defer func() { b.borrowed-- }()
	return use("pod", os.Getpid(), "/pod")
}

func (*bench) Ensure(context.Context, string, int) error { return nil }

func (*bench) Processes(string) []int { return nil }

// With leaves out what the fake Engine lacks: other runtimes, containers without an image, and the node's files.
func (b *bench) With(ctx context.Context, spec translate.Spec, use func(string) error) error {
	b.container = spec
	config, host := *spec.Config, *spec.Host
	config.Image, host.Runtime, host.Mounts = "empty", "", nil
	spec.Config, spec.Host = &config, &host
	return b.reader.With(ctx, spec, use)
}

func (b *bench) attempt(ctx context.Context, users bool) error {
	a := attempt{tester: b.tester, node: b.node, runtime: "runc", result: &pb.TrialResult{DockerRuntime: wrapper.ShimRuntime, UserNamespaces: users}}
	return a.run(ctx)
}

// reachWrapper leaves the trace that the wrapper does.
func (b *bench) reachWrapper(id string) {
	if err := os.WriteFile(b.edits.Folder(id).Path("launch.json"), nil, 0o600); err != nil {
		b.t.Error(err)
	}
}

func (b *bench) inject(route string, do dockertest.Action) *dockertest.Injection {
	return b.docker.Inject(dockertest.Fault{Route: route, Do: do})
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}

func TestAnAttemptAsksForAllThatAPodMay(t *testing.T) {
	for _, users := range []bool{false, true} {
		b := newBench(t, time.Minute)
		loaded := make(chan *oci.Edits, 1)
		b.onStart = func(id string) {
			e, _ := b.edits.Folder(id).Load()
			loaded <- e
		}
		wantError(t, b.attempt(t.Context(), users), "not running with")
		e, join := <-loaded, []specs.LinuxNamespaceType{"network", "ipc", "uts", "pid"}
		if users {
			join = append(join, "user")
		}
		if e == nil || e.Runtime[0] != "runc" || e.PodID != "pod" || e.HolderPID != os.Getpid() || !slices.Equal(e.Join, join) ||
			(e.Users != nil) != users || (e.Mounts[translate.TrialMount].IDMap == oci.MustMap) != users {
			t.Errorf("with users %v, the edits at the start were %+v", users, e)
		}
		if !slices.Equal(b.holder.Namespaces, join) || (b.holder.UIDs == trialIDs) != users {
			t.Errorf("with users %v, the holder was %+v", users, b.holder)
		}
		if host := b.container.Host; host.Runtime != wrapper.ShimRuntime || host.Sysctls[oci.Guard] == "" {
			t.Errorf("Docker was asked for the runtime %q and the sysctls %v", host.Runtime, host.Sysctls)
		}
	}
}

func TestATrialSaysHowItFailed(t *testing.T) {
	failStart := func(b *bench) { b.inject(dockertest.ContainerStart, dockertest.Fail) }
	for name, c := range map[string]struct {
		arrange         func(*bench)
		problem, remedy string
	}{
		"no holder":          {func(b *bench) { b.noHolder = errors.New("no pidfd") }, "no pidfd", ""},
		"no container":       {func(b *bench) { b.inject(dockertest.ContainerCreate, dockertest.Fail) }, "create_container", ""},
		"before the wrapper": {failStart, "start_container", unreachedRemedy},
		"after the wrapper":  {func(b *bench) { failStart(b); b.onStart = b.reachWrapper }, "start_container", ""},
		"past the wrapper":   {func(*bench) {}, "not running with", ""},
		"not in the pod":     {func(b *bench) { b.onStart = b.reachWrapper }, "did not join the pod's network namespace", ""},
		"it ends at once": {func(b *bench) {
			b.onStart = b.reachWrapper
			b.docker.Inject(dockertest.Fault{Route: dockertest.ContainerInspect, Match: func(r dockertest.Request) bool {
				return b.docker.Exit(r.ID, 1) != nil
			}, Do: dockertest.Fail})
		}, "not running with", ""},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, time.Minute)
			c.arrange(b)
			got, err := b.try(t.Context(), b.node, "runc")
			if p := got.result; err != nil || got.uncertain || gradeOf(p) != failed || !strings.Contains(p.GetProblem(), c.problem) || p.GetRemedy() != c.remedy {
				t.Errorf("got {%v}, uncertain %v, %v; want the problem %q and the remedy %q", p, got.uncertain, err, c.problem, c.remedy)
			}
		})
	}
}

func TestATrialWithoutDockerSaysNothingOfTheWrapper(t *testing.T) {
	b := newBench(t, time.Minute)
	b.docker.Down()
	if got, err := b.try(t.Context(), b.node, "runc"); err == nil {
		t.Errorf("got the verdict {%v}", got.result)
	}
}

func TestAContainerOutsideItsCgroupFails(t *testing.T) {
	b := newBench(t, time.Minute)
	a := attempt{tester: b.tester, node: b.node, result: &pb.TrialResult{}}
	edits := &oci.Edits{HolderPID: os.Getpid(), Join: []specs.LinuxNamespaceType{specs.NetworkNamespace, specs.PIDNamespace}}
	wantError(t, a.look(strings.Repeat("c0", 32), os.Getpid(), edits), "not of Docker's cgroupfs driver")
}

// startShim starts a stand-in for a container's shim, whose runtime hangs. Its function returns what the two
// still print, once both have ended.
func startShim(t *testing.T, id string) (rest func() string) {
	program := filepath.Join(t.TempDir(), "containerd-shim-runc-v2")
	must(t, os.Symlink("/bin/sh", program))
	shim := exec.Command(program, "-c", `sh -c 'echo hanging; read line; echo runtime'; echo shim`, "-id", id)
	input, inputErr := shim.StdinPipe()
	pipe, outputErr := shim.StdoutPipe()
	must(t, errors.Join(inputErr, outputErr, shim.Start()))
	t.Cleanup(func() { _ = input.Close(); _ = shim.Wait() })
	output := bufio.NewReader(pipe)
	_, err := output.ReadString('\n')
	must(t, err)
	return func() string {
		_ = input.Close()
		text, _ := io.ReadAll(output)
		return string(text)
	}
}

func TestAnAbortKillsOnlyTheContainersShimAndWhatIsBelowIt(t *testing.T) {
	b := newBench(t, time.Minute)
	hung, other := rand.Text(), rand.Text()
	must(t, b.edits.Folder(hung).Save(&oci.Edits{}))
	ofHung, ofOther := startShim(t, hung), startShim(t, other)
	b.abort(b.node, hung)
	if killed, spared := ofHung(), ofOther(); killed != "" || spared != "runtime\nshim\n" {
		t.Errorf("the container's processes went on to print %q, and another's %q", killed, spared)
	}
}

func TestAStartThatHangsIsAborted(t *testing.T) {
	for name, timeout := range map[string]time.Duration{"at its time limit": time.Second, "when dockshim stops": time.Minute} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBench(t, timeout)
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			hang := b.inject(dockertest.ContainerStart, dockertest.Hang)
			editsAtRemoval := make(chan error, 1)
			b.docker.Inject(dockertest.Fault{Route: dockertest.ContainerRemove, Match: func(dockertest.Request) bool {
				start, _ := hang.Struck()
				_, err := b.edits.Folder(start.ID).Load()
				editsAtRemoval <- err
				return false
			}})
			if timeout == time.Minute {
				b.onStart = func(string) { stop() }
			}
			began := time.Now()
			err := b.attempt(ctx, false)
			wantError(t, err, `"runc" did not start a container`)
			if took := time.Since(began); !isUncertain(err) || took < min(timeout, stopGrace) || took >= time.Minute {
				t.Errorf("after %v got %v, want an uncertain error after %v", took, err, min(timeout, stopGrace))
			}
			if len(editsAtRemoval) == 0 || <-editsAtRemoval == nil {
				t.Error("the container was not removed after its edits, so it might still have started")
			}
		})
	}
}

func TestProgramsNoticeAChange(t *testing.T) {
	for name, change := range map[string]func(present, absent string) error{
		"removed":   func(present, _ string) error { return os.Remove(present) },
		"chmod":     func(present, _ string) error { return os.Chmod(present, 0o600) },
		"rewritten": func(present, _ string) error { return os.Chtimes(present, time.Time{}, time.Unix(1, 0)) },
		"installed": func(_, absent string) error { return os.WriteFile(absent, nil, 0o700) },
	} {
		present, absent := t.TempDir()+"/program", t.TempDir()+"/program"
		must(t, os.WriteFile(present, nil, 0o700))
		p := statPrograms(present, absent)
		before := p.changed()
		must(t, change(present, absent))
		if after := p.changed(); before || !after {
			t.Errorf("%s: changed is %v before and %v after", name, before, after)
		}
	}
}
