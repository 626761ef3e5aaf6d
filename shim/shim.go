// Package shim implements CRI's RuntimeService and ImageService over Docker.
//
// It is the thin edge of the runtime. Each call checks its request, asks the one package that owns the pod,
// container or image, and shapes the reply. While Docker is out of touch, calls fail rather than answer from what
// was last known: an empty list would tell the kubelet that every pod has died.
package shim

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/admin/takeover"
	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/core/image"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/logcopy"
	"github.com/dockshim/dockshim/internal/docker/mirror"
	"github.com/dockshim/dockshim/internal/feature/cadvisor"
	"github.com/dockshim/dockshim/internal/feature/nri"
	"github.com/dockshim/dockshim/internal/feature/stream"
	"github.com/dockshim/dockshim/internal/host/blockio"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/network"
	"github.com/dockshim/dockshim/internal/host/node"
	"github.com/dockshim/dockshim/internal/host/records"
	"github.com/dockshim/dockshim/internal/launch/monitored"
	"github.com/dockshim/dockshim/internal/launch/trial"
	pb "github.com/dockshim/dockshim/proto"
	"github.com/dockshim/dockshim/stats"
)

// Config holds a Shim's settings. Each is described by the flag of the same name.
type Config struct {
	Version  string // dockshim's own, for `crictl info`.
	StateDir string

	DockerEndpoint string
	DockerTimeout  time.Duration
	DockerLogSize  int64

	PauseImage           string
	AnyPauseVersion      bool // The newest tag of PauseImage that is on the node stands in for it.
	PinnedImages         []string
	CollectAllImages     bool
	PreferLocalImages    bool
	UseDockerLogin       bool
	PullProgressDeadline time.Duration
	Verifiers            image.Verifiers
	UnverifiedImages     []string

	CNIConfDir         string
	RuntimeCNIConfDirs []string
	CNIBinDirs         []string
	CNICacheDir        string
	PodCIDR            string // In force until the kubelet names one.
	PodForwarding      bool

	BlockIO         blockio.Config
	DeviceOwnership bool
	CgroupWritable  []string

	StreamingAddr string
	CRIDockerdDir string

	CAdvisorRecords bool

	// PausePods get pause containers even where the trial passes.
	PausePods pod.PausePods
	// NoMonitor, if set, is the reason to leave new pods to Docker alone, with pause containers.
	NoMonitor string

	// OnlyRemoves is for `dockshim reset`, which installs no program and starts nothing.
	OnlyRemoves bool

	// NRI, if set, lets NRI plugins see and adjust pods.
	NRI *nri.Config

	// ObserveDocker and ObserveCNI, if set, are told of each finished call.
	ObserveDocker, ObserveCNI func(operation string, took time.Duration, err error)
	// ObservePull, if set, is told of the start of each pull.
	ObservePull func(registry string) image.PullMeter
}

// Shim is a CRI runtime: it serves RuntimeService and ImageService. Each kind of call has a file of its own.
type Shim struct {
	// gRPC requires these. They answer the calls that we lack.
	runtimeapi.UnimplementedRuntimeServiceServer
	runtimeapi.UnimplementedImageServiceServer

	config      Config
	stateLock   *os.File
	started     chan struct{}
	reconnected chan struct{} // It wakes the upkeep.

	program     string      // The kept copy of the shim binary, if there is one.
	unpublished atomic.Bool // containerd has yet to get its copy.

	engine     *docker.Client
	mirror     *mirror.Mirror
	node       func() *node.Node
	network    *network.Network
	images     *image.Store
	processes  *pod.Processes
	resumed    atomic.Bool // The holder processes of an earlier dockshim have been found.
	trials     *trial.Trials
	pods       *pod.Store
	containers *container.Store
	monitors   *monitored.Monitors
	monitored  *monitored.Launcher
	nri        *nri.Host // Nil if NRI is off.
	takeover   takeover.Importer
	logs       *logcopy.Logs
	streams    *stream.Server
	stats      *stats.Collector
	cadvisor   *cadvisor.Keeper
	layers     layerStore
	events     eventHub
}

// New opens the state folder, which no other Shim may be using, and the streaming port.
// It doesn't need Docker to be up.
func New(config Config) (_ *Shim, err error) {
	// Docker takes only absolute paths for the files that we bind into containers.
	if config.StateDir, err = filepath.Abs(config.StateDir); err != nil {
		return nil, err
	}
	s := &Shim{config: config, started: make(chan struct{}), reconnected: make(chan struct{}, 1)}
	if s.stateLock, err = records.Lock(config.StateDir); err != nil {
		return nil, fmt.Errorf("state folder %s: %w", config.StateDir, err)
	}
	if err := s.open(config); err != nil {
		_ = s.stateLock.Close()
		return nil, err
	}
	return s, nil
}

// open makes each part from those before it.
func (s *Shim) open(c Config) error {
	engine, engineErr := docker.New(c.DockerEndpoint, c.DockerTimeout, c.ObserveDocker)
	logOptions, logErr := logcopy.DriverOptions(c.DockerLogSize)
	classes, classesErr := blockio.Load(c.BlockIO)
	cgroups, err := cgroup.Detect()
	if err = errors.Join(engineErr, logErr, classesErr, err); err != nil {
		return err
	}
	noMonitors := s.installProgram()
	taskStub, err := s.taskStub()
	if err != nil {
		return err
	}
	s.cadvisor = cadvisor.New(taskStub, c.StateDir)
	s.engine, s.node, s.layers.engine = engine, node.Follow(engine, cgroups), engine
	if s.layers.records, err = records.Open[*pb.LayerRecord](filepath.Join(c.StateDir, "layers")); err != nil {
		return err
	}
	s.stats = stats.NewCollector(cgroups, &s.layers)
	if s.logs, err = logcopy.New(c.StateDir, func() string { return s.node().RootDir }); err != nil {
		return err
	}
	if err = s.openNetwork(); err != nil {
		return err
	}
	if err = s.openImages(); err != nil {
		return err
	}
	s.mirror, err = mirror.Open(mirror.Options{
		Engine: engine, StateDir: c.StateDir, Statuses: control.NodeHome.Statuses(), Unmarked: takeover.Describe,
		Changed: s.dockerChanged, Connected: s.connected, Heard: s.images.Heard,
	})
	if err != nil {
		return err
	}
	s.processes = pod.NewProcesses(pod.ProcessOptions{
		Dir: pod.HoldersDir, Kernel: pod.NodeKernel(cgroups), Node: s.node, Watcher: s.cadvisor, Changed: s.holderChanged,
	})
	s.monitors = monitored.NewMonitors(control.NodeHome, shelterMonitor(cgroups.NewMonitorsCgroup(cgroup.SystemdRuns())))
	s.trials = trial.New(trial.Options{
		Engine: engine, Node: s.node, Reader: s.images.Reader, Processes: s.processes, Monitors: s.monitors, Program: s.program, Unwanted: noMonitors,
	})
	pods := pod.Options{StateDir: c.StateDir, Network: s.network, Changed: s.podChanged, Holders: pod.NewHolders(pod.HolderOptions{
		Engine: engine, Docker: s.mirror, Node: s.node, Images: s.images, Trials: s.trials, Monitors: s.monitors, Watcher: s.cadvisor, Processes: s.processes,
		PausePods: c.PausePods,
	})}
	containers := container.Options{
		StateDir: c.StateDir, Docker: s.mirror, Node: s.node, Images: s.images, Launchers: s.openLaunchers(), Watcher: s.cadvisor,
		LogOptions: logOptions, Changed: s.containerChanged,
		Settings: container.Settings{BlockIO: classes, DeviceOwnership: c.DeviceOwnership, CgroupWritable: c.CgroupWritable},
	}
	if c.NRI != nil {
		if s.nri, err = nri.New(*c.NRI, c.Version, classes); err != nil {
			return err
		}
		pods.Plugins, containers.Plugins = s.nri, s.nri
	}
	if s.pods, err = pod.Open(pods); err != nil {
		return err
	}
	s.takeover, containers.Pods = takeover.NewImporter(c.CRIDockerdDir, s.pods, s.network), s.pods
	if s.containers, err = container.Open(containers); err != nil {
		return err
	}
	s.streams, err = stream.New(c.StreamingAddr, cgroups, s)
	return err
}

// Register adds RuntimeService and ImageService to a server.
func (s *Shim) Register(server grpc.ServiceRegistrar) {
	runtimeapi.RegisterRuntimeServiceServer(server, s)
	runtimeapi.RegisterImageServiceServer(server, s)
}

// Started is closed once Run has either found Docker away, or caught up with it and learned what its runtimes
// can do. Serving only from then on spares callers a moment of Unavailable at each restart.
func (s *Shim) Started() <-chan struct{} { return s.started }

func (s *Shim) awaitStart(ctx context.Context) error {
	defer close(s.started)
	if calls.Await(ctx, s.mirror.Tried()) && s.mirror.Outage() == nil {
		calls.Await(ctx, s.trials.Known())
	}
	return nil
}

// Run does the background work until ctx ends. Pods keep running after it returns.
func (s *Shim) Run(ctx context.Context) error {
	defer s.stateLock.Close()
	defer s.processes.Release()
	loops, ctx := errgroup.WithContext(ctx)
	for _, run := range []func(context.Context) error{s.awaitStart, s.mirror.Run, s.trials.Run, s.images.Run, s.logs.Run, s.streams.Run, s.stats.Run, s.cadvisor.Run, s.network.KeepFirewall, s.collectAddresses, s.upkeep} {
		loops.Go(func() error { return run(ctx) })
	}
	if s.nri != nil {
		loops.Go(func() error { return s.nri.Run(ctx, s.pods, s.containers, s.node) })
	}
	return loops.Wait()
}

// NRIHealth says what keeps NRI plugins from their work. All is well where NRI is off.
func (s *Shim) NRIHealth() nri.Health {
	if s.nri == nil {
		return nri.Health{}
	}
	return s.nri.Health()
}

// findPod takes an id or a prefix. It waits for the import of a pod that has no record.
// It returns both the pod and an error if that fails, or if the pod is still being made: either can still be stopped.
func (s *Shim) findPod(ctx context.Context, prefix string) (*pod.Pod, error) {
	if err := s.mirror.Outage(); err != nil {
		return nil, err
	}
	p, err := s.pods.Find(prefix)
	if err == nil && s.pods.Unfinished(p) {
		return p, fmt.Errorf("sandbox %q is still being made: %w", prefix, errdefs.ErrNotFound)
	} else if err != nil || !p.Unimported() {
		return p, err
	}
	return s.takeover.Complete(ctx, p)
}
