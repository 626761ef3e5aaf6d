package image

import (
	"testing"
	"time"

	"github.com/docker/docker/api/types/events"

	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

func TestAPullBringsBackARemovedImageAsOursWhileDockerCannotList(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	const name = "example.com/app:1"
	engine := dockertest.New(t, dockertest.Options{})
	id := engine.AddImage(dockertest.Image{RepoTags: []string{name}})
	engine.Publish(name, dockertest.Remote{Image: dockertest.Image{ID: id}})
	client, err := docker.New(engine.Endpoint(), time.Minute, nil)
	must(err)
	_, err = client.Connect(t.Context())
	must(err)
	store, err := New(client, Options{Pause: "pause:1", StateDir: t.TempDir(), Pods: noPods{}})
	must(err)
	store.Connected()

	engine.Inject(dockertest.Fault{Route: dockertest.ImageList, Do: dockertest.Fail})
	must(engine.RemoveImage(id))
	store.Heard(events.Message{Type: events.ImageEventType, Action: events.ActionDelete, Actor: events.Actor{ID: id}})
	pulled, err := store.Pull(t.Context(), name, nil)
	must(err)
	if pulled.ID != id || store.Pinned(pulled) {
		t.Errorf("the pull gave %s for %s, which the kubelet may not collect as %q", pulled.ID, id, store.whyNotOurs(pulled))
	}
}

type noPods struct{}

func (noPods) Containers() []*translate.Object { return nil }
func (noPods) Ready(string) bool               { return false }
func (noPods) Outage() error                   { return nil }
