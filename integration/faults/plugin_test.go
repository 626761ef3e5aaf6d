//go:build integration

package faults

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/nriplugin"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// The events of a pod's life, and whether a plugin's error fails the call.
var pluginEvents = []struct {
	name      string
	refusable bool
}{
	{"RunPodSandbox", true}, {"CreateContainer", true}, {"PostCreateContainer", false}, {"StartContainer", true}, {"PostStartContainer", false},
	{"StopContainer", false}, {"StopPodSandbox", false}, {"RemoveContainer", false}, {"RemovePodSandbox", false},
}

// connectPlugin connects one that marks each container, and does something else the first time that it hears of an event.
func connectPlugin(t *testing.T, event string, do func() error) *nriplugin.Plugin {
	var once sync.Once
	return nriplugin.Connect(t, testnode.NRISocket, "faulty", nriplugin.Answers{
		Hear: func(e nriplugin.Event) (err error) {
			if e.Name == event {
				once.Do(func() { err = do() })
			}
			return err
		},
		Adjust: func(_ *api.Container, a *api.ContainerAdjustment) { a.AddEnv("ADJUSTED", "yes") },
	})
}

// holdAt is a trap in a plugin.
func holdAt(t *testing.T, event string) (*nriplugin.Plugin, trap) {
	hit, lifted := make(chan struct{}), make(chan struct{})
	held := trap{hit, sync.OnceFunc(func() { close(lifted) })}
	plugin := connectPlugin(t, event, func() error {
		close(hit)
		<-lifted
		return nil
	})
	t.Cleanup(held.lift)
	return plugin, held
}

// live takes a pod through its whole life in the background, with one try for each call.
func live(t *testing.T, p *pod) <-chan error {
	result := make(chan error, 1)
	go func() {
		err := errorOf(p.sync(t.Context()))
		if err == nil {
			err = p.remove(t.Context())
		}
		result <- err
	}()
	return result
}

// atEachEvent runs a test with a new pod for each event, beside a pod that it must not disturb.
func atEachEvent(t *testing.T, requestTimeout time.Duration, test func(t *testing.T, r *rig, event string, refusable bool, p *pod, bystander instance)) {
	r := newRig(t, direct, "--nri-request-timeout", requestTimeout.String())
	host := newPod(t, testnode.Idle).onHostNetwork()
	bystander := host.run(t)
	for _, event := range pluginEvents {
		t.Run(event.name, func(t *testing.T) {
			testnode.ShowLogOnFailure(t, "dockshim")
			p := newPod(t, testnode.Idle)
			test(t, r, event.name, event.refusable, p, bystander)
			retry(t, p.remove)
			host.stillIs(t, bystander)
			r.check(t)
		})
	}
}

func wantAdjusted(t *testing.T, id string) {
	t.Helper()
	out, err := execSync(t.Context(), id, "sh", "-c", "echo -n $ADJUSTED")
	testnode.Must(t, errors.Join(err, testnode.Is("the plugin's variable", out, "yes")))
}

func TestPluginThatErrs(t *testing.T) {
	atEachEvent(t, time.Minute, func(t *testing.T, r *rig, event string, refusable bool, p *pod, _ instance) {
		plugin := connectPlugin(t, event, func() error { return errors.New("the plugin says no") })
		if err := <-live(t, p); !refusable {
			testnode.Must(t, err)
		} else {
			testnode.Contains(t, "the error", fmt.Sprint(err), "the plugin says no")
			_, containers, err := list(t.Context(), p.sandbox.GetLabels())
			testnode.Must(t, err)
			for _, c := range containers {
				testnode.Equal(t, "a refused container is listed, though its start is not what was refused", event != "StartContainer", false)
				testnode.Equal(t, "a refused container runs", c.GetState() == running, false)
			}
			r.check(t)
			wantAdjusted(t, p.run(t).containerID)
			testnode.Must(t, p.remove(t.Context()))
		}
		// Whatever the plugin has set aside for a pod or a container, it is told to give back.
		unmatched := map[string]int{}
		for _, e := range plugin.Heard(p.sandbox.GetMetadata().GetUid()) {
			unmatched[e.Pod.GetId()+e.Container.GetId()] += map[string]int{"RunPodSandbox": 1, "RemovePodSandbox": -1, "CreateContainer": 1, "RemoveContainer": -1}[e.Name]
		}
		for id, count := range unmatched {
			testnode.Equal(t, "creations less removals of "+id, count, 0)
		}
	})
}

func TestPluginThatHangsIsDropped(t *testing.T) {
	atEachEvent(t, time.Second, func(t *testing.T, _ *rig, event string, _ bool, p *pod, _ instance) {
		plugin, held := holdAt(t, event)
		result := live(t, p)
		held.await(t)
		testnode.Must(t, <-result)
		testnode.Eventually(t, func() error { return testnode.Is("whether the plugin was dropped", plugin.Closed(), true) })
	})
}

// The plugin is given an hour, so a read that waited for it would never return.
func TestPluginThatHangsDelaysNoReadAndThenDies(t *testing.T) {
	atEachEvent(t, time.Hour, func(t *testing.T, _ *rig, event string, _ bool, p *pod, bystander instance) {
		plugin, held := holdAt(t, event)
		result := live(t, p)
		held.await(t)
		ctx, cancel := context.WithTimeout(t.Context(), testnode.Timeout)
		defer cancel()
		sandboxes, containers, err := list(ctx, nil)
		for _, s := range sandboxes {
			err = errors.Join(err, errorOf(node.Runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: s.GetId()})))
		}
		for _, c := range containers {
			err = errors.Join(err, errorOf(node.Runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: c.GetId()})))
		}
		testnode.Must(t, errors.Join(err, node.Ready(), errorOf(execSync(ctx, bystander.containerID, "true")),
			errorOf(node.Runtime.ListContainerStats(ctx, &runtimeapi.ListContainerStatsRequest{})),
			errorOf(node.Runtime.ListPodSandboxStats(ctx, &runtimeapi.ListPodSandboxStatsRequest{}))))
		plugin.Stop()
		testnode.Must(t, <-result)
	})
}

func TestKillsWhileAPluginIsAsked(t *testing.T) {
	atEachEvent(t, time.Hour, func(t *testing.T, r *rig, event string, _ bool, p *pod, _ instance) {
		_, held := holdAt(t, event)
		result := live(t, p)
		held.await(t)
		r.crashIn(t, held)
		<-result
		connectPlugin(t, "", nil)
		// A container that was left half made either has the plugin's change, or can't be started.
		_, containers, err := list(t.Context(), p.sandbox.GetLabels())
		testnode.Must(t, err)
		for _, c := range containers {
			if c.GetState() == created && startContainer(t.Context(), c.GetId()) == nil {
				wantAdjusted(t, c.GetId())
			}
		}
		var in instance
		retry(t, func(ctx context.Context) (err error) {
			in, err = p.sync(ctx)
			return err
		})
		wantAdjusted(t, in.containerID)
	})
}
