package dockertest

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/stdcopy"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// eachWay runs a test with Docker's own client, once straight at an Engine and once through a Proxy.
func eachWay(t *testing.T, test func(*testing.T, *Engine, *Injector, *client.Client)) {
	for _, way := range []string{"direct", "proxy"} {
		t.Run(way, func(t *testing.T) {
			e := New(t, Options{})
			e.AddImage(Image{RepoTags: []string{"busybox"}, Labels: map[string]string{"from": "image"}, Files: map[string]string{"/etc/passwd": "root:x:0:0"}})
			injector, endpoint := e.Injector, e.Endpoint()
			if way == "proxy" {
				injector = &Injector{}
				endpoint = NewProxy(t, injector, shortTempDir(t), e.Socket()).Endpoint()
			}
			test(t, e, injector, must(client.NewClientWithOpts(client.WithHost(endpoint), client.WithAPIVersionNegotiation())))
		})
	}
}

func create(ctx context.Context, docker *client.Client, name string) (string, error) {
	created, err := docker.ContainerCreate(ctx, &container.Config{Image: "docker.io/library/busybox:latest"}, nil, nil, nil, name)
	return created.ID, err
}

// The proxy must pass on every kind of traffic: plain replies, events, archives and hijacked streams.
func TestLifeOfAContainer(t *testing.T) {
	eachWay(t, func(t *testing.T, _ *Engine, _ *Injector, docker *client.Client) {
		ctx := t.Context()
		messages, _ := docker.Events(ctx, events.ListOptions{Filters: filters.NewArgs(filters.Arg("event", "start"), filters.Arg("event", "die"))})
		id := must(create(ctx, docker, "one"))
		if _, err := create(ctx, docker, "one"); !errdefs.IsConflict(err) {
			t.Errorf("second create of a name: %v", err)
		}
		check(docker.ContainerStart(ctx, id, container.StartOptions{}))
		if got := must(docker.ContainerInspect(ctx, "one")); !got.State.Running || got.State.Pid != 0 || got.Config.Labels["from"] != "image" {
			t.Errorf("inspect: %+v, labels %v", got.State, got.Config.Labels)
		}
		archive, _, err := docker.CopyFromContainer(ctx, id, "/etc/passwd")
		if !bytes.Contains(must(io.ReadAll(must(archive, err))), []byte("root:x:0:0")) {
			t.Error("the archive lacks the file")
		}

		exec := must(docker.ContainerExecCreate(ctx, id, container.ExecOptions{Cmd: []string{"cat"}, AttachStdin: true}))
		stream := must(docker.ContainerExecAttach(ctx, exec.ID, container.ExecAttachOptions{}))
		defer stream.Close()
		must(io.WriteString(stream.Conn, "hello"))
		check(stream.CloseWrite())
		var stdout bytes.Buffer
		must(stdcopy.StdCopy(&stdout, io.Discard, stream.Reader))
		if stdout.String() != "hello" {
			t.Errorf("cat printed %q", &stdout)
		}

		if err := docker.ContainerRemove(ctx, id, container.RemoveOptions{}); !errdefs.IsConflict(err) {
			t.Errorf("removal while running: %v", err)
		}
		check(docker.ContainerKill(ctx, id, "SIGTERM"))
		for _, want := range []events.Action{events.ActionStart, events.ActionDie} {
			if got := <-messages; got.Action != want || got.Actor.ID != id {
				t.Errorf("event %+v, want %s", got, want)
			}
		}
		if running := must(docker.ContainerList(ctx, container.ListOptions{})); len(running) != 0 {
			t.Errorf("still listed as running: %v", running)
		}
		check(docker.ContainerRemove(ctx, id, container.RemoveOptions{}))
		if _, err := docker.ContainerInspect(ctx, id); !errdefs.IsNotFound(err) {
			t.Errorf("inspect after removal: %v", err)
		}
	})
}

func TestActions(t *testing.T) {
	eachWay(t, func(t *testing.T, e *Engine, injector *Injector, docker *client.Client) {
		for action, want := range map[Action]struct{ whileInForce, afterLift bool }{
			Fail: {false, false}, Hang: {false, false}, Late: {false, true}, HoldReply: {true, true}, LoseReply: {true, true},
		} {
			name := string(action)
			fault := injector.Inject(Fault{Route: ContainerCreate, Nth: 2, Do: action})
			must(create(t.Context(), docker, "spared-"+name))
			ctx, giveUp := context.WithCancel(t.Context())
			go func() { <-fault.Hit(); giveUp() }()
			if _, err := create(ctx, docker, name); err == nil {
				t.Errorf("%s: the request succeeded", action)
			}
			if _, made := e.Container(name); made != want.whileInForce {
				t.Errorf("%s: made while in force: %v", action, made)
			}
			if action == Hang {
				fault.pending.Wait() // until the server has noticed that the client left
			}
			fault.Lift()
			if _, made := e.Container(name); made != want.afterLift {
				t.Errorf("%s: made after Lift: %v", action, made)
			}
		}
		if n := injector.Count(ContainerCreate); n != 10 {
			t.Errorf("counted %d creates, want 10", n)
		}
	})
}

func TestEventFaults(t *testing.T) {
	eachWay(t, func(t *testing.T, e *Engine, injector *Injector, docker *client.Client) {
		messages, failed := docker.Events(t.Context(), events.ListOptions{})
		const delay = 50 * time.Millisecond
		injector.DelayEvents(delay)
		began := time.Now()
		e.AddImage(Image{})
		<-messages
		if time.Since(began) < delay {
			t.Error("the event was not delayed")
		}
		injector.DropEvents(true)
		e.AddImage(Image{})
		select {
		case message := <-messages:
			t.Errorf("not dropped: %v", message)
		case <-time.After(3 * delay):
		}
		injector.CutEvents()
		<-failed
	})
}

func TestPullAndSwap(t *testing.T) {
	eachWay(t, func(t *testing.T, e *Engine, injector *Injector, docker *client.Client) {
		ctx := t.Context()
		e.Publish("example.com/a/b:1", Remote{Steps: []PullStep{{Layer: "l", Status: "Downloading", Current: 1, Total: 2}}})
		if progress := must(io.ReadAll(must(docker.ImagePull(ctx, "example.com/a/b:1", image.PullOptions{})))); !bytes.Contains(progress, []byte("Downloading")) {
			t.Errorf("progress: %s", progress)
		}
		if got := must(docker.ImageInspect(ctx, "example.com/a/b:1")); got.Size == 0 || len(got.RepoDigests) != 1 {
			t.Errorf("pulled image: %+v", got)
		}
		fault := injector.Inject(Fault{ID: "example.com/a/b:1", Do: Fail, Status: http.StatusNotFound})
		if _, err := docker.ImageInspect(ctx, "example.com/a/b:1"); !errdefs.IsNotFound(err) {
			t.Errorf("inspect under a fault: %v", err)
		}
		fault.Lift()

		e.Down()
		if _, err := docker.Info(ctx); err == nil {
			t.Error("an Engine that is down answered")
		}
		e.SetAPI("1.12", "1.41")
		check(e.Up())
		if _, err := docker.Info(ctx); !errdefs.IsInvalidArgument(err) {
			t.Errorf("a client that is too new: %v", err)
		}
	})
}
