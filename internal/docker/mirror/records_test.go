package mirror_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/docker/docker/api/types/events"

	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// createContainer makes a pod's container. Every other one that create makes is a pause container.
func (m *model) createContainer() string {
	if m.serial%2 == 0 {
		m.serial++
	}
	id := m.create()
	m.converge()
	return id
}

func (m *model) restart() {
	m.stop()
	m.start()
	<-m.mirror.Tried()
}

func outcome(o *translate.Object) string {
	switch {
	case o == nil:
		return "gone"
	case !o.HasStatus():
		return o.Phase.String() + " without a status"
	}
	return fmt.Sprint(o.Phase, " ", o.ExitCode, " ", o.Reason)
}

func (m *model) want(id, want string) {
	m.t.Helper()
	if got := outcome(m.mirror.LastKnown().Get(id)); got != want {
		m.t.Errorf("got %q, want %q", got, want)
	}
}

func TestWhatRemainsOfAContainerThatDockerLosesWhileWeAreAway(t *testing.T) {
	t.Parallel()
	start := func(m *model, id string) {
		err := m.mirror.Start(m.t.Context(), id)
		m.must(err)
	}
	failToStart := func(m *model, id string) {
		m.engine.Inject(dockertest.Fault{Route: dockertest.ContainerStart, Nth: 1, Do: dockertest.Fail})
		if err := m.mirror.Start(m.t.Context(), id); err == nil {
			m.t.Fatal("the start did not fail")
		}
	}
	nothing := func(*model, string) {}
	forget := func(m *model, _ string) { m.engine.ForgetEvents() }
	for name, test := range map[string]struct {
		before, away, afterRemoval func(m *model, id string)
		want                       string
	}{
		"it was never started": {nothing, nothing, forget, "gone"},
		"its start failed":     {failToStart, nothing, nothing, "gone"},
		"its start came late": {failToStart, func(m *model, id string) {
			m.must(errors.Join(m.engine.StartContainer(id), m.engine.Exit(id, 0)))
		}, nothing, "CONTAINER_EXITED 0 Completed"},
		"nobody knows if it started": {failToStart, nothing, forget, "CONTAINER_EXITED 255 Unknown"},
		"we saw it exit": {func(m *model, id string) {
			start(m, id)
			m.stopContainer(id)
		}, nothing, forget, "CONTAINER_EXITED 0 Completed"},
		"it was removed by force": {start, nothing, nothing, "CONTAINER_EXITED 137 Error"},
		"it ran out of memory": {start, func(m *model, id string) {
			m.must(m.engine.Change(id, events.ActionOOM, func(*dockertest.Container) {}))
		}, nothing, "CONTAINER_EXITED 137 OOMKilled"},
		"its OOM kill was told of last": {start, func(m *model, id string) {
			m.must(errors.Join(m.engine.Exit(id, 137), m.engine.Change(id, events.ActionOOM, func(*dockertest.Container) {})))
		}, nothing, "CONTAINER_EXITED 137 OOMKilled"},
		"Docker has forgotten its exit": {start, func(m *model, id string) { m.must(m.engine.Exit(id, 0)) }, forget, "CONTAINER_EXITED 255 Unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newModel(t, 0)
			id := m.createContainer()
			test.before(m, id)
			m.stop()
			test.away(m, id)
			m.remove(id)
			test.afterRemoval(m, id)
			m.restart()
			m.want(id, test.want)

			m.engine.ForgetEvents()
			m.restart()
			m.want(id, test.want)

			m.must(m.mirror.Remove(t.Context(), id))
			m.want(id, "gone")
			m.restart()
			m.want(id, "gone")
		})
	}
}

func TestAnOOMKillThatDockerTellsOfAfterTheExit(t *testing.T) {
	t.Parallel()
	m := newModel(t, 0)
	id := m.createContainer()
	await := func(want string) {
		t.Helper()
		for began := time.Now(); outcome(m.mirror.LastKnown().Get(id)) != want && time.Since(began) < timeout; {
			time.Sleep(5 * time.Millisecond)
		}
		m.want(id, want)
	}
	refresh := func() {
		_, err := m.mirror.Refresh(t.Context(), id)
		m.must(err)
	}
	m.must(errors.Join(m.mirror.Start(t.Context(), id), m.engine.Exit(id, 137)))
	await("CONTAINER_EXITED 137 Error")
	m.must(m.engine.Change(id, events.ActionOOM, func(*dockertest.Container) {}))
	await("CONTAINER_EXITED 137 OOMKilled")

	m.restart()
	refresh()
	m.want(id, "CONTAINER_EXITED 137 OOMKilled")

	m.must(errors.Join(m.engine.StartContainer(id), m.engine.Exit(id, 1))) // Someone runs it again, and that run is judged by itself.
	refresh()
	m.want(id, "CONTAINER_EXITED 1 Error")
}

func TestAnExitIsNotGuessedWhileDockerWontTell(t *testing.T) {
	t.Parallel()
	m := newModel(t, 0)
	recorded, unrecorded, pruned := m.createContainer(), m.createContainer(), m.createContainer()
	for _, id := range []string{recorded, recorded, unrecorded, unrecorded, pruned} {
		m.advance(id)
	}
	m.converge()
	m.stop()
	m.must(os.Remove(m.dir + "/containers/" + unrecorded))
	m.advance(pruned)
	m.remove(pruned)

	inspects := m.engine.Inject(dockertest.Fault{Route: dockertest.ContainerInspect, Do: dockertest.Fail, Match: func(r dockertest.Request) bool { return r.ID != pruned }})
	history := m.engine.Inject(dockertest.Fault{Route: dockertest.EventHistory, Do: dockertest.Fail})
	m.restart()
	m.want(recorded, "CONTAINER_EXITED 2 Error")
	m.want(unrecorded, "CONTAINER_EXITED without a status")
	m.want(pruned, "CONTAINER_EXITED without a status")

	inspects.Lift()
	history.Lift()
	m.converge()
	m.want(unrecorded, "CONTAINER_EXITED 2 Error")
	m.want(pruned, "CONTAINER_EXITED 2 Error")
}

func TestAStopSignalThatFailsIsSentAgain(t *testing.T) {
	t.Parallel()
	m := newModel(t, 0)
	id := m.createContainer()
	m.advance(id)
	m.converge()
	m.engine.Inject(dockertest.Fault{Route: dockertest.ContainerKill, Nth: 1, Do: dockertest.Fail})
	m.stopContainer(id)
	m.want(id, "CONTAINER_EXITED 0 Completed")
}

func (m *model) stopContainer(id string) {
	m.t.Helper()
	client, err := docker.New(m.engine.Endpoint(), timeout, nil)
	m.must(err)
	_, err = client.Connect(m.t.Context())
	m.must(err)
	m.must(m.mirror.Stop(m.t.Context(), id, timeout, func(ctx context.Context, signal string) error { return client.SignalContainer(ctx, id, signal) }))
}
