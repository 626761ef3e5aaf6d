// Package shim implements CRI's RuntimeService and ImageService over Docker.
//
// It is the thin edge of the runtime. Each call checks its request, asks the one package that owns the pod,
// container or image, and shapes the reply.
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
	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/core/image"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/logcopy"
	"github.com/dockshim/dockshim/internal/docker/mirror"
	"github.com/dockshim/dockshim/internal/feature/cadvisor"
	"github.com/dockshim/dockshim/internal/feature/nri"
	"github.com/dockshim/dockshim/internal/feature/stream"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/network"
	"github.com/dockshim/dockshim/internal/host/node"
	"github.com/dockshim/dockshim/internal/host/records"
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
	PullProgressDeadline time.Duration

	CNIConfDir    string
	CNIBinDirs    []string
	CNICacheDir   string
	PodCIDR       string // In force until the kubelet names one.
	PodForwarding bool

	StreamingAddr string
	CRIDockerdDir string

	// CAdvisorStub is the path of containerd-shim-dockshim-v1. Without it, the kubelet's metrics name no container.
	CAdvisorStub string

	// HookProgram is the path of containerd-shim-dockshim-v1 too. Without it, pods get pause containers.
	HookProgram string
	// PauseContainers, if set, is the reason to give new pods pause containers even where the wrapper works.
	PauseContainers string

	// NRI, if set, lets NRI plugins see and adjust pods.
	NRI *nri.Config

	// ObserveDocker and ObserveCNI, if set, are told of each finished call.
	ObserveDocker, ObserveCNI func(operation string, took time.Duration, err error)
}

// Shim is a CRI runtime.
type Shim struct {
	parts *parts
}

// parts are what the calls are served with.
type parts struct {
	config    Config
	stateLock *os.File
	started   chan struct{}

	mirror     *mirror.Mirror
	node       func() *node.Node
	network    *network.Network
	images     *image.Store
	pauses     pod.Pauses
	processes  *pod.Processes
	resumed    atomic.Bool // The holder processes of an earlier dockshim have been found.
	trials     *trial.Trials
	pods       *pod.Store
	containers *container.Store
	nri        *nri.Host // Nil if NRI is off.
	takeover   takeover.Importer
	logs       *logcopy.Logs
	streams    *stream.Server
	stats      *stats.Collector
	cadvisor   *cadvisor.Keeper
	layers     layerStore
	events     eventHub
}

// service is both of CRI's services. Each kind of call has a type and a file of its own.
type service struct {
	nodeCalls
	podCalls
	containerCalls
	imageCalls
	streamCalls
	statsCalls
	*eventHub
	unimplemented
}

// unimplemented is one level deeper than the calls, so that it answers only those that they lack.
type unimplemented struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	runtimeapi.UnimplementedImageServiceServer
}

// New opens the state folder, which no other Shim may be using, and the streaming port.
// It doesn't need Docker to be up.
func New(config Config) (_ *Shim, err error) {
	// Docker takes only absolute paths for the files that we bind into containers.
	if config.StateDir, err = filepath.Abs(config.StateDir); err != nil {
		return nil, err
	}
	s := &parts{config: config, started: make(chan struct{}), cadvisor: cadvisor.New(config.CAdvisorStub, config.StateDir)}
	if s.stateLock, err = records.Lock(config.StateDir); err != nil {
		return nil, fmt.Errorf("state folder %s: %w", config.StateDir, err)
	}
	if err := s.open(config); err != nil {
		_ = s.stateLock.Close()
		return nil, err
	}
	return &Shim{parts: s}, nil
}

// open makes each part from those before it.
func (s *parts) open(c Config) error {
	engine, engineErr := docker.New(c.DockerEndpoint, c.DockerTimeout, c.ObserveDocker)
	logOptions, logErr := logcopy.DriverOptions(c.DockerLogSize)
	cgroups, err := cgroup.Detect()
	if err = errors.Join(engineErr, logErr, err); err != nil {
		return err
	}
	s.node, s.layers.engine = node.Follow(engine, cgroups), engine
	if s.layers.records, err = records.Open[*pb.LayerRecord](filepath.Join(c.StateDir, "layers")); err != nil {
		return err
	}
	s.stats = stats.NewCollector(cgroups, &s.layers)
	if s.logs, err = logcopy.New(c.StateDir, func() string { return s.node().RootDir }); err != nil {
		return err
	}
	if err = s.openNetwork(engine); err != nil {
		return err
	}
	if err = s.openImages(engine); err != nil {
		return err
	}
	if s.mirror, err = mirror.Open(mirror.Options{Engine: engine, StateDir: c.StateDir, Observer: observer{s}, Unmarked: takeover.Describe}); err != nil {
		return err
	}
	writer := mirror.Writer{Engine: engine, Mirror: s.mirror}
	s.pauses = pod.Pauses{Docker: writer, Images: s.images, Node: s.node, Gate: s.cadvisor.Start}
	s.processes = &pod.Processes{Node: s.node, Gate: s.cadvisor.Start, Observe: observer{s}.holderChanged}
	s.trials = trial.New(trial.Options{Engine: engine, Node: s.node, Reader: s.images.Reader, Processes: s.processes, Unwanted: installHook(c)})
	pods := pod.Options{
		StateDir: c.StateDir, Network: s.network, Changed: observer{s}.podChanged,
		Holders: pod.Either{Pauses: s.pauses, Processes: s.processes, Prove: s.trials.Await},
	}
	containers := container.Options{
		StateDir: c.StateDir, Docker: writer, Node: s.node, Images: s.images,
		Logs:       s.logs,
		LogOptions: logOptions, DoubtHook: s.trials.Invalidate,
	}
	if c.NRI != nil {
		if s.nri, err = nri.New(*c.NRI, c.Version); err != nil {
			return err
		}
		pods.Plugins, containers.Plugins = s.nri, s.nri
	}
	if s.pods, err = pod.Open(pods); err != nil {
		return err
	}
	s.takeover, containers.Pods = takeover.Importer{Dir: c.CRIDockerdDir, Pods: s.pods, Network: s.network}, s.pods
	if s.containers, err = container.Open(containers); err != nil {
		return err
	}
	s.streams, err = stream.New(c.StreamingAddr, engine, cgroups, streamCalls{s})
	return err
}

// Register adds RuntimeService and ImageService to a server.
func (s *Shim) Register(server grpc.ServiceRegistrar) {
	p := s.parts
	calls := service{nodeCalls{p}, podCalls{p}, containerCalls{p}, imageCalls{p}, streamCalls{p}, statsCalls{p}, &p.events, unimplemented{}}
	runtimeapi.RegisterRuntimeServiceServer(server, calls)
	runtimeapi.RegisterImageServiceServer(server, calls)
}

// Started is closed once Run has either found Docker away, or caught up with it and learned what its runtimes
// can do. Serving only from then on spares callers a moment of Unavailable at each restart.
func (s *Shim) Started() <-chan struct{} { return s.parts.started }

func (s *parts) awaitStart(ctx context.Context) error {
	defer close(s.started)
	select {
	case <-s.mirror.Tried():
	case <-ctx.Done():
	}
	if s.outage() == nil {
		select {
		case <-s.trials.Known():
		case <-ctx.Done():
		}
	}
	return nil
}

// Run does the background work until ctx ends. Pods keep running after it returns.
func (s *Shim) Run(ctx context.Context) error {
	p := s.parts
	defer p.stateLock.Close()
	defer p.processes.Release()
	loops, ctx := errgroup.WithContext(ctx)
	for _, run := range []func(context.Context) error{p.awaitStart, p.mirror.Run, p.trials.Run, p.images.Run, p.logs.Run, p.streams.Run, p.stats.Run, p.cadvisor.Run, p.keepNetwork, observer{p}.upkeep} {
		loops.Go(func() error { return run(ctx) })
	}
	if p.nri != nil {
		loops.Go(func() error { return p.nri.Run(ctx, p.containers) })
	}
	return loops.Wait()
}

// NRIHealth says what keeps NRI plugins from their work. All is well where NRI is off.
func (s *Shim) NRIHealth() nri.Health {
	if s.parts.nri == nil {
		return nri.Health{}
	}
	return s.parts.nri.Health()
}

// outage says why Docker is out of touch, if it is. Calls then fail rather than answer from what was last
// known: an empty list would tell the kubelet that every pod has died.
func (s *parts) outage() error {
	_, err := s.mirror.Snapshot()
	return err
}

// findPod takes an id or a prefix. It waits for the import of a pod that has no record.
// It returns both the pod and an error if that fails, or if the pod is still being made: either can still be stopped.
func (s *parts) findPod(ctx context.Context, prefix string) (*pod.Pod, error) {
	if err := s.outage(); err != nil {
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
