// Package nriplugin is an NRI plugin that runs inside a test. It notes what it hears, and answers as it is told.
package nriplugin

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// Event is one call to a plugin. It has no Container if it is about a pod.
type Event struct {
	Name      string
	Pod       *api.PodSandbox
	Container *api.Container
}

// Answers are a plugin's behaviour. Each may be nil.
type Answers struct {
	// Hear comes first at each event. It may block, or refuse the event.
	Hear func(Event) error
	// Adjust changes a new container.
	Adjust func(*api.Container, *api.ContainerAdjustment)
	// Update runs at each event that allows updates. The sync has one such event for each container.
	Update func(Event) []*api.ContainerUpdate
}

// Plugin is connected to a runtime.
type Plugin struct {
	stub.Stub
	*handlers
	closed atomic.Bool
}

// Connect returns once the runtime has shown the plugin its pods. The plugin leaves when the test ends.
func Connect(t testnode.T, socket, name string, answers Answers) *Plugin {
	t.Helper()
	testnode.Eventually(t, func() error { return testnode.Dial("unix", socket) })
	p := &Plugin{handlers: &handlers{answers: answers}}
	var err error
	p.Stub, err = stub.New(p.handlers, stub.WithSocketPath(socket), stub.WithPluginName(name), stub.WithPluginIdx("10"),
		stub.WithLogger(quiet{}), stub.WithOnClose(func() { p.closed.Store(true) }))
	testnode.Must(t, err)
	testnode.Must(t, p.Start(context.WithoutCancel(t.Context())))
	t.Cleanup(p.Stop)
	testnode.Eventually(t, func() error { return testnode.Is("whether the plugin is in sync", p.synchronized.Load(), true) })
	return p
}

// Closed reports whether the connection has ended.
func (p *Plugin) Closed() bool { return p.closed.Load() }

// Heard returns the events so far that concern a pod or its containers. Those of the sync are named Synchronize.
func (p *Plugin) Heard(podUID string) []Event {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.events), func(e Event) bool { return e.Pod.GetUid() != podUID })
}

// Await returns the first event of that name for a pod.
func (p *Plugin) Await(t testnode.T, podUID, name string) (event Event) {
	t.Helper()
	testnode.Eventually(t, func() error {
		for _, event = range p.Heard(podUID) {
			if event.Name == name {
				return nil
			}
		}
		return fmt.Errorf("the plugin has not heard %s", name)
	})
	return event
}

type quiet struct{}

func (quiet) Debugf(context.Context, string, ...any) {}
func (quiet) Infof(context.Context, string, ...any)  {}
func (quiet) Warnf(context.Context, string, ...any)  {}
func (quiet) Errorf(context.Context, string, ...any) {}

// handlers has a method for each event. NRI's stub subscribes to those that it finds.
type handlers struct {
	answers      Answers
	synchronized atomic.Bool

	mu     sync.Mutex
	events []Event
}

func (h *handlers) hear(name string, pod *api.PodSandbox, container *api.Container) error {
	event := Event{name, pod, container}
	h.mu.Lock()
	h.events = append(h.events, event)
	h.mu.Unlock()
	if h.answers.Hear == nil {
		return nil
	}
	return h.answers.Hear(event)
}

func (h *handlers) hearAndUpdate(name string, pod *api.PodSandbox, container *api.Container) ([]*api.ContainerUpdate, error) {
	if err := h.hear(name, pod, container); err != nil || h.answers.Update == nil {
		return nil, err
	}
	return h.answers.Update(Event{name, pod, container}), nil
}
