// Package shim implements CRI's RuntimeService and ImageService over Docker: what each call does,
// in what order, and under which lock.
//
//   - Writes go to Docker, and update the mirror before they return. Reads come from the mirror.
//   - Each pod has one lock: exclusive to run, stop or remove its sandbox, shared to create or
//     start a container in it. A container's own lock, taken after its pod's, orders its start and
//     its updates. Reads and grace periods hold none.
//   - What must be undone is recorded before it is done, and one idempotent teardown undoes it.
//     So a crash at any step leaves an ordinary NOTREADY sandbox, and there is no recovery code.
package shim

import (
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/cgroup"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/logs"
	"github.com/dockshim/dockshim/internal/mirror"
	"github.com/dockshim/dockshim/internal/network"
	"github.com/dockshim/dockshim/internal/state"
	"github.com/dockshim/dockshim/internal/stream"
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

	PauseImage string
	// AnyPauseVersion lets the newest tag of PauseImage that is on the node stand in for it.
	AnyPauseVersion      bool
	PinnedImages         []string
	PullProgressDeadline time.Duration

	CNIConfDir  string
	CNIBinDirs  []string
	CNICacheDir string
	PodCIDR     string // In force until the kubelet names one.

	StreamingAddr string
	CRIDockerdDir string

	// ObserveDocker and ObserveCNI, if set, are told of each finished call.
	ObserveDocker, ObserveCNI func(operation string, took time.Duration, err error)
}

const (
	shared    = state.Shared
	exclusive = state.Exclusive
)

type lockMode = state.LockMode

// Shim is a CRI runtime.
type Shim struct {
	service *service
}

type service struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	runtimeapi.UnimplementedImageServiceServer

	config     Config
	pinned     map[string]bool
	logOptions map[string]string

	engine  *docker.Client
	mirror  *mirror.Mirror
	network *network.Network
	logs    *logs.Copier
	streams *stream.Server
	cgroups *cgroup.Host
	stats   *stats.Collector

	stateLock *os.File
	sandboxes *state.Table[*pb.SandboxRecord]
	resources *state.Table[*pb.ResourcesRecord]
	node      *state.Table[*pb.NodeRecord]
	lostExits *state.Table[*pb.LostExitRecord]
	layers    layerStore

	locks  state.Locks
	events eventHub
	probes *probes
	// limitsInDoubt wakes the upkeep.
	limitsInDoubt chan struct{}

	scopesTakeOOMPolicy       atomic.Bool
	warnOOMScore, warnSELinux sync.Once
}

// New opens the state folder, which no other Shim may be using, and the streaming port.
// It doesn't need Docker to be up.
func New(config Config) (*Shim, error) {
	s := &service{config: config, probes: newProbes(), limitsInDoubt: make(chan struct{}, 1)}
	var err error
	if s.pinned, err = pinnedNames(config); err != nil {
		return nil, err
	}
	if _, err = parseCIDRs(config.PodCIDR); err != nil {
		return nil, err
	}
	if s.logOptions, err = logs.DriverOptions(config.DockerLogSize); err != nil {
		return nil, err
	}
	if s.engine, err = docker.New(config.DockerEndpoint, config.DockerTimeout, config.ObserveDocker); err != nil {
		return nil, err
	}
	if s.cgroups, err = cgroup.Detect(); err != nil {
		return nil, err
	}
	s.layers.engine = s.engine
	if s.stats, err = stats.NewCollector(&s.layers); err != nil {
		return nil, err
	}
	if err = s.openState(); err == nil {
		s.streams, err = stream.New(config.StreamingAddr, s.engine, s.cgroups, s)
	}
	if err != nil {
		_ = s.stateLock.Close()
		return nil, err
	}
	s.mirror = mirror.New(s.engine, s, s.lostExits)
	return &Shim{service: s}, nil
}

// Register adds RuntimeService and ImageService to a server.
func (s *Shim) Register(server grpc.ServiceRegistrar) {
	runtimeapi.RegisterRuntimeServiceServer(server, s.service)
	runtimeapi.RegisterImageServiceServer(server, s.service)
}

// Started is closed once Run has either caught up with Docker or found it away. Serving only from
// then on spares callers a moment of Unavailable at each restart.
func (s *Shim) Started() <-chan struct{} { return s.service.mirror.Tried() }

// Run does the background work until ctx ends. Pods keep running after it returns.
func (s *Shim) Run(ctx context.Context) error {
	defer s.service.stateLock.Close()
	loops, ctx := errgroup.WithContext(ctx)
	for _, run := range []func(context.Context) error{
		s.service.mirror.Run, s.service.logs.Run, s.service.streams.Run, s.service.stats.Run, s.service.upkeep,
	} {
		loops.Go(func() error { return run(ctx) })
	}
	return loops.Wait()
}
