// Package nri lets NRI plugins see and adjust pods and containers, as they do on containerd.
//
// NRI's own library launches the plugins, talks to them, merges their answers and drops those that hang. This
// package tells it what happens, and turns the answers into changes:
//
//   - Plugins hear one event at a time, and each stop and each removal once.
//   - A plugin that connects is shown just those pods and containers whose creation the others have heard of.
//   - The updates of a container are made in the order in which plugins asked for them.
//
// Lists, statuses and stats never come here, so no plugin can delay them.
package nri

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"

	"github.com/containerd/errdefs"
	"github.com/containerd/nri/pkg/adaptation"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/host/blockio"
	"github.com/dockshim/dockshim/internal/host/node"
)

// Host implements pod.Plugins and container.Plugins. It is safe for concurrent use.
type Host struct {
	config  Config
	options []adaptation.Option
	version string
	blockIO blockio.Classes

	dockerConnected chan struct{}
	// started is closed once the fields below it are set. They never change after that.
	started    chan struct{}
	pods       *pod.Store
	containers *container.Store
	node       func() *node.Node
	plugins    *adaptation.Adaptation // Nil if failure is set.
	failure    error
	socket     socket

	connected, firstSyncIsOver atomic.Bool

	telling   calls.Locks                   // It has one key.
	announced calls.Map[string, *announced] // By id.
	turns     turns
}

// Health is all well if it is empty.
type Health struct {
	// Socket says why plugins can't connect. Those in the plugin folder still run.
	Socket error
	// Failure says why no plugin runs. No pod or container is made meanwhile, as it would lack their changes.
	Failure error
}

// New checks the config. Nothing runs until Run.
func New(config Config, version string, blockIO blockio.Classes) (*Host, error) {
	useOurLog()
	options, err := config.options()
	return &Host{config: config, options: options, version: version, blockIO: blockIO, dockerConnected: make(chan struct{}, 1), started: make(chan struct{})}, err
}

// DockerConnected says that all pods and containers are known now. It never blocks.
func (h *Host) DockerConnected() { calls.Signal(h.dockerConnected) }

// Run serves plugins until ctx ends.
func (h *Host) Run(ctx context.Context, pods *pod.Store, containers *container.Store, node func() *node.Node) error {
	if !calls.Await(ctx, h.dockerConnected) {
		return nil
	}
	h.pods, h.containers, h.node = pods, containers, node
	h.announceExisting()
	h.failure = h.start()
	if h.failure != nil {
		klog.ErrorS(h.failure, "Cannot start NRI, so no pod or container will be made")
	}
	close(h.started)
	<-ctx.Done()
	// Stop deletes the socket's file, even if that has become another runtime's. The plugins end with us anyway.
	if h.failure == nil && !errors.Is(h.socket.problem(), errTakenOver) {
		h.plugins.Stop()
	}
	return nil
}

func (h *Host) start() (err error) {
	options := append(slices.Clone(h.options), adaptation.WithMetrics(counter{&h.connected}))
	h.socket = claimSocket(h.config.Socket)
	if h.socket.refusal != nil {
		klog.ErrorS(h.socket.refusal, "NRI plugins cannot connect to dockshim")
		options = append(options, adaptation.WithDisabledExternalConnections())
	}
	if h.plugins, err = adaptation.New("dockshim", h.version, h.synchronize, h.updateUnasked, options...); err != nil {
		return err
	}
	if err := h.plugins.Start(); err != nil || h.socket.refusal != nil {
		return err
	}
	if h.socket.file, err = os.Stat(h.socket.path); err == nil {
		err = os.Chmod(h.socket.path, 0o600)
	}
	if err != nil {
		h.plugins.Stop()
	}
	return err
}

// Health is all well until Docker has first answered.
func (h *Host) Health() Health {
	if !calls.IsClosed(h.started) {
		return Health{}
	}
	return Health{Socket: h.socket.problem(), Failure: h.failure}
}

// Connected implements container.Plugins. It stays true of a plugin that has left until the next event.
func (h *Host) Connected() bool { return h.connected.Load() }

// tell runs event alone, and while no plugin is joining.
func (h *Host) tell(ctx context.Context, event func() error) error {
	if !calls.Await(ctx, h.started) {
		return fmt.Errorf("wait for NRI plugins to start: %w", context.Cause(ctx))
	}
	if h.failure != nil {
		return fmt.Errorf("NRI plugins could not be started: %w: %w", h.failure, errdefs.ErrFailedPrecondition)
	}
	return h.telling.With(ctx, "NRI plugins", calls.Exclusive, func() error {
		defer h.plugins.BlockPluginSync().Unblock()
		return event()
	})
}

// notify is tell for what has already happened. Plugins can't refuse it, and hear of it even if our caller has given up.
func (h *Host) notify(ctx context.Context, id string, event func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), backgroundTimeout)
	defer cancel()
	if err := h.tell(ctx, func() error { return event(ctx) }); err != nil && h.Health().Failure == nil {
		klog.ErrorS(err, "An NRI plugin failed to take note of an event", "id", id)
	}
}

// refused words a plugin's error as our own. Its gRPC code must not reach the kubelet, which acts on some.
func refused(event string, err error) error {
	if err == nil {
		return nil
	}
	return errors.New("NRI " + event + " failed: " + err.Error())
}
