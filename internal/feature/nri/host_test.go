package nri_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/core/coretest"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
	"github.com/dockshim/dockshim/internal/feature/nri"
	"github.com/dockshim/dockshim/internal/host/blockio"
)

// plugin is a real NRI plugin that notes what it hears.
type plugin struct {
	adjust func(*api.ContainerAdjustment)
	refuse string // The event that it refuses.

	mu           sync.Mutex
	events       []string
	synchronized bool
}

// connect restarts the rig's dockshim with NRI on, and returns once it has shown the plugin its containers.
func connect(r *coretest.Rig, p *plugin) *plugin {
	config := nri.Config{Socket: r.Dir + "/nri.sock", PluginDir: r.Dir + "/none", PluginConfigDir: r.Dir + "/none", RequestTimeout: time.Minute, RegistrationTimeout: time.Minute}
	r.NewPlugins = func() coretest.Plugins {
		host, err := nri.New(config, "test", blockio.Classes{})
		r.Must(err)
		return host
	}
	r.Restart()
	r.Eventually(func() error { return nriUp(config.Socket) })
	client, err := stub.New(p, stub.WithSocketPath(config.Socket), stub.WithPluginName("test"), stub.WithPluginIdx("10"), stub.WithOnClose(func() {}))
	r.Must(err)
	r.Must(client.Start(context.Background()))
	r.Cleanup(client.Stop)
	r.Eventually(func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !p.synchronized {
			return errors.New("the plugin is not in sync")
		}
		return nil
	})
	return p
}

// nriUp waits for the socket's last mode, which dockshim sets once it listens.
func nriUp(socket string) error {
	info, err := os.Stat(socket)
	if err == nil && info.Mode().Perm() != 0o600 {
		err = errors.New("the socket is not ready")
	}
	return err
}

func (p *plugin) hear(event string, details ...string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.events = append(p.events, event+strings.Join(details, ""))
	if event == p.refuse {
		return errors.New("the plugin refuses")
	}
	return nil
}

func (p *plugin) wantHeard(r *coretest.Rig, want string) {
	r.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	if got := strings.Join(p.events, ", "); got != want {
		r.Errorf("the plugin heard\n%s\nwant\n%s", got, want)
	}
	p.events = nil
}

func (p *plugin) Synchronize(_ context.Context, _ []*api.PodSandbox, containers []*api.Container) ([]*api.ContainerUpdate, error) {
	for _, c := range containers {
		_ = p.hear("sync ", c.GetName(), fmt.Sprint(c.GetArgs()))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.synchronized = true
	return nil, nil
}

func (p *plugin) CreateContainer(context.Context, *api.PodSandbox, *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	a := &api.ContainerAdjustment{}
	if p.adjust != nil {
		p.adjust(a)
	}
	return a, nil, p.hear("create")
}

func (p *plugin) StartContainer(_ context.Context, _ *api.PodSandbox, c *api.Container) error {
	return p.hear("start", " as ", fmt.Sprint(c.GetPid()))
}

func (p *plugin) UpdateContainer(_ context.Context, _ *api.PodSandbox, c *api.Container, _ *api.LinuxResources) ([]*api.ContainerUpdate, error) {
	update := &api.ContainerUpdate{ContainerId: c.GetId()}
	update.SetLinuxCPUShares(77)
	return []*api.ContainerUpdate{update}, p.hear("update")
}

func (p *plugin) PostUpdateContainer(_ context.Context, _ *api.PodSandbox, c *api.Container) error {
	return p.hear("updated", " to ", fmt.Sprint(c.GetLinux().GetResources().GetCpu().GetShares().GetValue()))
}

func (p *plugin) StopContainer(context.Context, *api.PodSandbox, *api.Container) ([]*api.ContainerUpdate, error) {
	return nil, p.hear("stop")
}

func (p *plugin) PostCreateContainer(context.Context, *api.PodSandbox, *api.Container) error {
	return p.hear("created")
}
func (p *plugin) PostStartContainer(context.Context, *api.PodSandbox, *api.Container) error {
	return p.hear("started")
}
func (p *plugin) RemoveContainer(context.Context, *api.PodSandbox, *api.Container) error {
	return p.hear("remove")
}
func (p *plugin) RunPodSandbox(context.Context, *api.PodSandbox) error  { return p.hear("run pod") }
func (p *plugin) StopPodSandbox(context.Context, *api.PodSandbox) error { return p.hear("stop pod") }
func (p *plugin) RemovePodSandbox(context.Context, *api.PodSandbox) error {
	return p.hear("remove pod")
}

// startAsWrapper holds Docker's start, and meanwhile asks at the barrier for process 42, as the wrapper would.
func startAsWrapper(r *coretest.Rig, id string) (answer string, _ error) {
	held := r.Engine.Inject(dockertest.Fault{Route: dockertest.ContainerStart, Nth: 1, Do: dockertest.Hang})
	started := make(chan error, 1)
	go func() { started <- r.Containers.Start(r.Context(), id) }()
	<-held.Hit()
	conn, err := net.Dial("unix", r.Edits.Folder(id).BarrierPath())
	r.Must(err)
	defer conn.Close()
	_, err = fmt.Fprintln(conn, 42)
	text, readErr := io.ReadAll(conn)
	r.Must(errors.Join(err, readErr))
	held.Lift()
	return string(text), <-started
}

func TestAPluginHearsEachStepOnceAndInOrder(t *testing.T) {
	r := coretest.New(t, coretest.Passed)
	p := connect(r, &plugin{})
	podID := r.RunPod(0)
	id := r.Create(podID, "app")
	if answer, err := startAsWrapper(r, id); answer != oci.BarrierOpen || err != nil {
		t.Fatalf("the wrapper was told %q, and the start gave %v", answer, err)
	}
	r.Must(r.Containers.Update(t.Context(), id, &runtimeapi.LinuxContainerResources{CpuShares: 5}))
	r.Must(r.Containers.Stop(t.Context(), id, 0))
	r.Must(r.Pods.Stop(t.Context(), podID, r.Containers))
	r.Must(r.Pods.Remove(t.Context(), podID, r.Containers))
	p.wantHeard(r, "run pod, create, created, start as 42, started, update, updated to 77, stop, stop pod, remove, remove pod")
}

func addEnv(a *api.ContainerAdjustment) {
	a.AddEnv("ADDED", "1")
	a.SetLinuxCPUShares(33)
}

func TestAWrappedContainerIsAdjustedInItsEdits(t *testing.T) {
	r := coretest.New(t, coretest.Passed)
	p := connect(r, &plugin{adjust: addEnv})
	id := r.Create(r.RunPod(0), "app")
	p.wantHeard(r, "run pod, create, created")
	spec, err := r.StoredEdits(id).Adjustment.Adjusted(&specs.Spec{})
	r.Must(err)
	if inDocker, _ := r.Engine.Container(id); !slices.Contains(spec.Process.Env, "ADDED=1") || len(inDocker.Config.Env) > 0 || inDocker.HostConfig.CPUShares != 33 {
		t.Errorf("the edits add %q; Docker has %q and %d shares", spec.Process.Env, inDocker.Config.Env, inDocker.HostConfig.CPUShares)
	}
}

func TestAPlainContainerIsMadeAgainWithItsAdjustment(t *testing.T) {
	r := coretest.New(t, coretest.Failed)
	p := connect(r, &plugin{adjust: addEnv})
	id := r.Create(r.RunPod(0), "app")
	r.Must(r.Containers.Start(t.Context(), id))
	p.wantHeard(r, "run pod, create, stop, remove, create, created, start as 0, started")
	if inDocker, _ := r.Engine.Container(id); !slices.Contains(inDocker.Config.Env, "ADDED=1") || inDocker.HostConfig.CPUShares != 33 || len(r.Engine.Containers()) != 2 {
		t.Errorf("Docker has %+v", r.Engine.Containers())
	}
}

func TestAnAdjustmentThatDockerCannotMakeLeavesNothing(t *testing.T) {
	serial := 0
	for complaint, adjust := range map[string]func(*api.ContainerAdjustment){
		"adjustment of hooks": func(a *api.ContainerAdjustment) { a.AddHooks(&api.Hooks{Poststop: []*api.Hook{{Path: "/hook"}}}) },
		"differently each time": func(a *api.ContainerAdjustment) {
			serial++
			a.AddEnv("SERIAL", fmt.Sprint(serial))
		},
	} {
		t.Run(complaint, func(t *testing.T) {
			r := coretest.New(t, coretest.Failed)
			connect(r, &plugin{adjust: adjust})
			_, err := r.Containers.Create(t.Context(), r.Request(r.RunPod(0), "app"))
			if !strings.Contains(fmt.Sprint(err), complaint) || len(r.Containers.All()) > 0 {
				t.Errorf("got %v, and %v is left", err, r.Containers.All())
			}
		})
	}
}

func TestARefusedContainerIsRemovedWithItsEdits(t *testing.T) {
	r := coretest.New(t, coretest.Passed)
	p := connect(r, &plugin{refuse: "create"})
	_, err := r.Containers.Create(t.Context(), r.Request(r.RunPod(0), "app"))
	if edits, _ := os.ReadDir(string(r.Edits)); !strings.Contains(fmt.Sprint(err), "the plugin refuses") || len(r.Engine.Containers())+len(edits) > 0 {
		t.Errorf("got %v; left behind: %+v and %v", err, r.Engine.Containers(), edits)
	}
	p.wantHeard(r, "run pod, create, stop, remove")
}

func TestARefusedStartIsRefusedAtTheBarrier(t *testing.T) {
	r := coretest.New(t, coretest.Passed)
	connect(r, &plugin{refuse: "start"})
	answer, err := startAsWrapper(r, r.Create(r.RunPod(0), "app"))
	if !strings.Contains(answer, "the plugin refuses") || !strings.Contains(fmt.Sprint(err), "the plugin refuses") {
		t.Errorf("the wrapper was told %q, and the start gave %v", answer, err)
	}
}

func TestANewPluginIsShownTheLiveContainersAsTheyWereAdjusted(t *testing.T) {
	r := coretest.New(t, coretest.Passed)
	connect(r, &plugin{adjust: func(a *api.ContainerAdjustment) { a.SetArgs([]string{"adjusted"}) }})
	podID := r.RunPod(0)
	r.Create(podID, "live")
	ended := r.Create(podID, "ended")
	r.Must(r.Containers.Start(t.Context(), ended))
	r.Must(r.Containers.Stop(t.Context(), ended, 0))
	connect(r, &plugin{}).wantHeard(r, "sync live[adjusted]")
}
