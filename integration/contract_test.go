//go:build integration

package integration

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

const (
	contractImage = "registry.k8s.io/contract:1"
	contractLabel = "contract"
)

// Tests on the fake Engine are worth only as much as it resembles Docker. So both get the same requests,
// and the fake must give the answers that Docker gives.
func TestFakeEngineAnswersAsDockerDoes(t *testing.T) {
	node.Pull(t, testnode.Busybox)
	testnode.BuildImage(t, contractImage, "LABEL "+contractLabel+"=image", "RUN echo hello >/etc/greeting")
	want := converse(t, "unix://"+testnode.DockerSocket)

	fake := dockertest.New(t, dockertest.Options{Processes: true, MaxAPI: testnode.Docker(t, "version", "--format", "{{.Server.APIVersion}}")})
	fake.AddImage(dockertest.Image{
		RepoTags: []string{contractImage}, Labels: map[string]string{contractLabel: "image"}, Files: map[string]string{"/etc/greeting": "hello\n"},
	})
	got := converse(t, fake.Endpoint())

	for i, answer := range want {
		if got[i] != answer {
			t.Errorf("%s\nDocker:   %s\nthe fake: %s", answer.request, answer.text, got[i].text)
		}
	}
}

type answer struct{ request, text string }

// A conversation makes requests of an Engine, and notes what dockshim could tell from each answer.
type conversation struct {
	t       *testing.T
	ctx     context.Context
	docker  *client.Client
	answers []answer
}

func converse(t *testing.T, endpoint string) []answer {
	ctx, cancel := context.WithTimeout(t.Context(), testnode.Timeout)
	defer cancel()
	c := &conversation{t: t, ctx: ctx, docker: dockerClient(t, endpoint)}
	c.refusedCreates()
	c.missingThings()
	c.lifeOfAContainer()
	c.failedStart()
	c.imageRemoval()
	return c.answers
}

func (c *conversation) note(request, format string, args ...any) {
	c.answers = append(c.answers, answer{request, fmt.Sprintf(format, args...)})
}

// outcome notes the kind of an error. dockshim never reads the text.
func (c *conversation) outcome(request string, err error) {
	switch {
	case err == nil:
		c.note(request, "success")
	case errdefs.IsNotFound(err):
		c.note(request, "not found")
	case errdefs.IsConflict(err):
		c.note(request, "conflict")
	case errdefs.IsInvalidArgument(err):
		c.note(request, "invalid argument")
	case errdefs.IsInternal(err):
		c.note(request, "internal error")
	default:
		c.t.Fatalf("%s: an error of no known kind: %v", request, err)
	}
}

func onlyError[T any](_ T, err error) error { return err }

func (c *conversation) create(name string, edit func(*container.Config, *container.HostConfig)) (string, error) {
	config := &container.Config{Image: contractImage, Entrypoint: []string{"sleep", "86400"}, Labels: map[string]string{"own": "label"}}
	host := &container.HostConfig{NetworkMode: "host"}
	if edit != nil {
		edit(config, host)
	}
	created, err := c.docker.ContainerCreate(c.ctx, config, host, nil, nil, name)
	return created.ID, err
}

func (c *conversation) mustCreate(name string, edit func(*container.Config, *container.HostConfig)) string {
	id, err := c.create(name, edit)
	testnode.Must(c.t, err)
	return id
}

// look notes how a container shows in an inspect and in the lists.
func (c *conversation) look(when, id string) {
	got, err := c.docker.ContainerInspect(c.ctx, id)
	testnode.Must(c.t, err)
	happened := func(stamp string) bool { return !strings.HasPrefix(stamp, "0001-") }
	s := got.State
	c.note("inspect "+when, "%s is %s, running %t, has a pid %t, code %d, has an error %t, started %t, finished %t, labels %v, memory %d, swap %d, shares %d",
		got.Name, s.Status, s.Running, s.Pid != 0, s.ExitCode, s.Error != "", happened(s.StartedAt), happened(s.FinishedAt),
		got.Config.Labels, got.HostConfig.Memory, got.HostConfig.MemorySwap, got.HostConfig.CPUShares)
	slices.SortFunc(got.Mounts, func(a, b container.MountPoint) int { return strings.Compare(a.Destination, b.Destination) })
	c.note("mounts "+when, "%+v", got.Mounts)
	for _, all := range []bool{false, true} {
		list, err := c.docker.ContainerList(c.ctx, container.ListOptions{All: all, Filters: filters.NewArgs(filters.Arg("label", contractLabel), filters.Arg("id", id))})
		testnode.Must(c.t, err)
		var rows []string
		for _, row := range list {
			rows = append(rows, fmt.Sprint(row.Names, row.State, row.Labels, row.HostConfig.NetworkMode == "host"))
		}
		c.note(fmt.Sprintf("list %s, all=%t", when, all), "%v", rows)
	}
}

func (c *conversation) refusedCreates() {
	type config = container.Config
	type host = container.HostConfig
	bind := func(source string) mount.Mount {
		return mount.Mount{Type: mount.TypeBind, Source: source, Target: "/mnt"}
	}
	for _, refused := range []struct {
		what string
		edit func(*config, *host)
	}{
		{"an absent image", func(c *config, _ *host) { c.Image = "registry.k8s.io/absent:1" }},
		{"a malformed image name", func(c *config, _ *host) { c.Image = "Upper/Case" }},
		{"too little memory", func(_ *config, h *host) { h.Memory = 1 << 20 }},
		{"less swap than memory", func(_ *config, h *host) { h.Memory, h.MemorySwap = 64<<20, 32<<20 }},
		{"a host name on another's network", func(c *config, h *host) { c.Hostname, h.NetworkMode = "name", "container:other" }},
		{"two mounts in one place", func(_ *config, h *host) { h.Mounts = []mount.Mount{bind("/etc"), bind("/run")} }},
		{"a mount of nothing", func(_ *config, h *host) { h.Mounts = []mount.Mount{bind("/absent")} }},
		{"an unknown runtime", func(_ *config, h *host) { h.Runtime = "absent" }},
	} {
		id, err := c.create("", refused.edit)
		c.outcome("create with "+refused.what, err)
		if err == nil {
			testnode.Must(c.t, c.docker.ContainerRemove(c.ctx, id, container.RemoveOptions{}))
		}
	}
	c.outcome("create with a bad name", onlyError(c.create("a b", nil)))
}

func (c *conversation) missingThings() {
	const id = "contract-absent"
	c.outcome("inspect nothing", onlyError(c.docker.ContainerInspect(c.ctx, id)))
	c.outcome("start nothing", c.docker.ContainerStart(c.ctx, id, container.StartOptions{}))
	c.outcome("kill nothing", c.docker.ContainerKill(c.ctx, id, "KILL"))
	c.outcome("update nothing", onlyError(c.docker.ContainerUpdate(c.ctx, id, container.UpdateConfig{})))
	c.outcome("remove nothing", c.docker.ContainerRemove(c.ctx, id, container.RemoveOptions{Force: true}))
	c.outcome("inspect no exec", onlyError(c.docker.ContainerExecInspect(c.ctx, id)))
	c.outcome("inspect no image", onlyError(c.docker.ImageInspect(c.ctx, id)))
	c.outcome("remove no image", onlyError(c.docker.ImageRemove(c.ctx, id, image.RemoveOptions{})))
	c.exec("in nothing", id, "true")
}

func (c *conversation) lifeOfAContainer() {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	messages, failed := c.docker.Events(ctx, events.ListOptions{Filters: filters.NewArgs(filters.Arg("type", "container"), filters.Arg("label", contractLabel))})
	id := c.mustCreate("contract-life", func(_ *container.Config, host *container.HostConfig) {
		host.Memory, host.MemorySwap = 64<<20, 64<<20
		host.Mounts = []mount.Mount{{Type: mount.TypeBind, Source: "/etc/hosts", Target: "/mnt", ReadOnly: true}}
		host.Binds = []string{"/etc/hosts:/plain", "/etc/hosts:/with-options:ro,rslave"}
	})
	c.outcome("create a name twice", onlyError(c.create("contract-life", nil)))
	c.look("when created", id)
	c.exec("before the start", id, "true")
	c.outcome("kill before the start", c.docker.ContainerKill(ctx, id, "KILL"))
	for _, path := range []string{"/etc/greeting", "/etc/absent"} {
		c.read(id, path)
	}

	c.outcome("start", c.docker.ContainerStart(ctx, id, container.StartOptions{}))
	c.outcome("start again", c.docker.ContainerStart(ctx, id, container.StartOptions{}))
	c.look("when running, by a short id", id[:12])
	for _, command := range []string{"true", "false", "cat", "absent"} {
		c.exec(command, id, command)
	}
	for _, resources := range []container.Resources{{Memory: 1 << 20}, {Memory: 128 << 20}, {Memory: 96 << 20, MemorySwap: 96 << 20}, {CPUShares: 7}} {
		c.outcome(fmt.Sprint("update to ", resources.Memory, resources.MemorySwap, resources.CPUShares),
			onlyError(c.docker.ContainerUpdate(ctx, id, container.UpdateConfig{Resources: resources})))
	}
	c.outcome("remove while running", c.docker.ContainerRemove(ctx, id, container.RemoveOptions{}))
	c.outcome("remove the image in use", onlyError(c.docker.ImageRemove(ctx, contractImage, image.RemoveOptions{})))

	c.outcome("kill", c.docker.ContainerKill(ctx, id, "KILL"))
	exited, waitFailed := c.docker.ContainerWait(ctx, id, container.WaitConditionNotRunning)
	select {
	case result := <-exited:
		c.note("wait", "code %d", result.StatusCode)
	case err := <-waitFailed:
		c.outcome("wait", err)
	}
	c.look("when stopped", id)
	c.outcome("kill when stopped", c.docker.ContainerKill(ctx, id, "KILL"))
	c.exec("when stopped", id, "true")
	c.outcome("remove", c.docker.ContainerRemove(ctx, id, container.RemoveOptions{}))
	c.outcome("inspect when removed", onlyError(c.docker.ContainerInspect(ctx, id)))
	c.events(id, messages, failed)
	history, ended := c.docker.Events(ctx, events.ListOptions{
		Since: "1", Until: time.Now().Format(time.RFC3339Nano), Filters: filters.NewArgs(filters.Arg("container", id)),
	})
	c.events(id, history, ended)
}

// events notes those that tell of a change of state, until the container is gone.
func (c *conversation) events(id string, messages <-chan events.Message, failed <-chan error) {
	var seen []string
	for {
		select {
		case err := <-failed:
			c.t.Fatalf("after the events %q: %v", seen, err)
		case m := <-messages:
			switch m.Action {
			case events.ActionCreate, events.ActionStart, events.ActionUpdate, events.ActionDie, events.ActionDestroy:
				seen = append(seen, fmt.Sprint(m.Action, " ", m.Actor.ID == id, " ", m.Actor.Attributes["name"], " ", m.Actor.Attributes["exitCode"]))
			}
			if m.Action == events.ActionDestroy {
				c.note("events", "%q", seen)
				return
			}
		}
	}
}

func (c *conversation) read(id, path string) {
	archive, stat, err := c.docker.CopyFromContainer(c.ctx, id, path)
	if err != nil {
		c.outcome("read "+path, err)
		return
	}
	defer archive.Close()
	file := tar.NewReader(archive)
	header, err := file.Next()
	testnode.Must(c.t, err)
	content, err := io.ReadAll(file)
	testnode.Must(c.t, err)
	c.note("read "+path, "%s %d %v, %s %q", stat.Name, stat.Size, stat.Mode, header.Name, content)
}

func (c *conversation) exec(what, id, command string) {
	withInput := command == "cat"
	created, err := c.docker.ContainerExecCreate(c.ctx, id, container.ExecOptions{Cmd: []string{command}, AttachStdin: withInput, AttachStdout: true, AttachStderr: true})
	if err != nil {
		c.outcome("exec "+what, err)
		return
	}
	stream, err := c.docker.ContainerExecAttach(c.ctx, created.ID, container.ExecAttachOptions{})
	testnode.Must(c.t, err)
	defer stream.Close()
	if withInput {
		testnode.Must(c.t, onlyError(io.WriteString(stream.Conn, "hello")))
		testnode.Must(c.t, stream.CloseWrite())
	}
	var stdout, stderr strings.Builder
	testnode.Must(c.t, onlyError(stdcopy.StdCopy(&stdout, &stderr, stream.Reader)))
	var ended container.ExecInspect
	testnode.Eventually(c.t, func() error {
		ended, err = c.docker.ContainerExecInspect(c.ctx, created.ID)
		testnode.Must(c.t, err)
		return testnode.Is("the exec runs", ended.Running, false)
	})
	output := stdout.String()
	// The words around these are the runtime's, and vary.
	if cause := "executable file not found"; strings.Contains(output, cause) {
		output = cause
	}
	c.note("exec "+what, "code %d, has a pid %t, stdout %q, stderr %q", ended.ExitCode, ended.Pid != 0, output, &stderr)
}

// failedStart starts a container whose pod's pause container is not running.
func (c *conversation) failedStart() {
	pause := c.mustCreate("contract-pause", nil)
	id := c.mustCreate("contract-joiner", func(_ *container.Config, host *container.HostConfig) {
		host.NetworkMode = container.NetworkMode("container:" + pause)
	})
	c.outcome("start on a stopped container's network", c.docker.ContainerStart(c.ctx, id, container.StartOptions{}))
	c.look("after a failed start", id)
	c.outcome("start the pause", c.docker.ContainerStart(c.ctx, pause, container.StartOptions{}))
	c.outcome("start on a running container's network", c.docker.ContainerStart(c.ctx, id, container.StartOptions{}))
	c.look("after a second try", id)
	for _, id := range []string{id, pause} {
		c.outcome("remove by force", c.docker.ContainerRemove(c.ctx, id, container.RemoveOptions{Force: true}))
	}
}

func (c *conversation) imageRemoval() {
	inspected, err := c.docker.ImageInspect(c.ctx, contractImage)
	testnode.Must(c.t, err)
	c.note("inspect the image", "tags %v, labels %v", inspected.RepoTags, inspected.Config.Labels)
	id := c.mustCreate("contract-user", nil)
	c.outcome("remove a created container's image", onlyError(c.docker.ImageRemove(c.ctx, inspected.ID, image.RemoveOptions{})))
	c.outcome("start the image's container", c.docker.ContainerStart(c.ctx, id, container.StartOptions{}))
	c.outcome("remove a running container's image by force", onlyError(c.docker.ImageRemove(c.ctx, inspected.ID, image.RemoveOptions{Force: true})))
	c.outcome("kill", c.docker.ContainerKill(c.ctx, id, "KILL"))
	testnode.Eventually(c.t, func() error {
		got, err := c.docker.ContainerInspect(c.ctx, id)
		testnode.Must(c.t, err)
		return testnode.Is("the killed container runs", got.State.Running, false)
	})
	c.outcome("remove an exited container's image by force", onlyError(c.docker.ImageRemove(c.ctx, inspected.ID, image.RemoveOptions{Force: true})))
	c.outcome("inspect the removed image", onlyError(c.docker.ImageInspect(c.ctx, contractImage)))
	c.outcome("remove the container of a removed image", c.docker.ContainerRemove(c.ctx, id, container.RemoveOptions{}))
}
