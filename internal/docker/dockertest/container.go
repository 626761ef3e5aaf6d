package dockertest

import (
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"google.golang.org/protobuf/encoding/protowire"
)

const exitKilled = 128 + int(syscall.SIGKILL)

// Container is a container of the Engine. Maps and slices in a copy are shared, so replace them whole.
type Container struct {
	ID, Name, ImageID string
	Config            container.Config
	HostConfig        container.HostConfig
	// Status is created, running, paused or exited.
	Status                         container.ContainerState
	Created, StartedAt, FinishedAt time.Time
	PID, ExitCode                  int
	OOMKilled                      bool
	Error                          string
	SizeRw                         int64
	// IgnoresTerm leaves it running after any signal but SIGKILL.
	IgnoresTerm bool

	image   *Image
	process *os.Process
	exited  chan struct{} // of the present or the next run
	execs   []string
}

// Running reports whether the container has a process, paused or not.
func (c *Container) Running() bool {
	return c.Status == container.StateRunning || c.Status == container.StatePaused
}

// Add makes a container in the given Status without a request, which is the quick way to fill an Engine.
// Config.Image must name an image. ID, Name and Created have defaults. It returns the id.
func (e *Engine) Add(seed Container) (string, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	c, err := e.create(seed)
	if err != nil {
		return "", err
	}
	if seed.Running() || seed.Status == container.StateExited {
		err = e.start(c, seed.Running())
	}
	if seed.Status == container.StateExited {
		e.exit(c, seed.ExitCode)
	}
	return c.ID, err
}

// Container returns a copy of the container with that id or name.
func (e *Engine) Container(id string) (found Container, ok bool) {
	err := e.with(id, func(c *Container) error { found = *c; return nil })
	return found, err == nil
}

// Containers returns copies of all containers, newest first.
func (e *Engine) Containers() []Container {
	e.mu.Lock()
	all := make([]Container, 0, len(e.containers))
	for _, c := range e.containers {
		all = append(all, *c)
	}
	e.mu.Unlock()
	slices.SortFunc(all, func(a, b Container) int { return b.Created.Compare(a.Created) })
	return all
}

// StartContainer is `docker start`.
func (e *Engine) StartContainer(id string) error {
	return e.with(id, func(c *Container) error { return e.start(c, true) })
}

// Exit ends a container's process with the given code, if it runs.
func (e *Engine) Exit(id string, code int) error {
	return e.with(id, func(c *Container) error { e.exit(c, code); return nil })
}

// Remove is `docker rm -f`.
func (e *Engine) Remove(id string) error { return e.with(id, e.remove) }

// Change edits a container and, unless action is empty, publishes that event.
// It serves for a rename, a pause or an OOM kill; starts and exits have methods of their own.
func (e *Engine) Change(id string, action events.Action, edit func(*Container)) error {
	return e.with(id, func(c *Container) error {
		delete(e.names, c.Name)
		edit(c)
		e.names[c.Name] = c.ID
		if action != "" {
			e.announce(c, action)
		}
		return nil
	})
}

// Print appends a whole line to the log of a container that has started, as the local driver does.
func (e *Engine) Print(id, stream, line string) error {
	entry := protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), stream)
	entry = protowire.AppendVarint(protowire.AppendTag(entry, 2, protowire.VarintType), uint64(time.Now().UnixNano()))
	entry = protowire.AppendString(protowire.AppendTag(entry, 3, protowire.BytesType), line)
	length := binary.BigEndian.AppendUint32(nil, uint32(len(entry)))
	return e.with(id, func(c *Container) error { return e.appendLog(c, slices.Concat(length, entry, length)) })
}

func (e *Engine) appendLog(c *Container, frames []byte) error {
	dir := filepath.Join(e.containerDir(c), "local-logs")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(dir, "container.log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return err
	}
	_, err = file.Write(frames)
	return errors.Join(err, file.Close())
}

func (e *Engine) containerDir(c *Container) string {
	return filepath.Join(e.Root(), "containers", c.ID)
}

func (e *Engine) upperDir(c *Container) string {
	return filepath.Join(e.Root(), "overlay2", c.ID, "diff")
}

// with runs do on a container, under the Engine's lock.
func (e *Engine) with(id string, do func(*Container) error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	c, err := e.find(id)
	if err != nil {
		return err
	}
	return do(c)
}

func (e *Engine) find(id string) (*Container, error) {
	if c := cmp.Or(e.containers[id], e.containers[e.names[strings.TrimPrefix(id, "/")]]); c != nil {
		return c, nil
	}
	for full, c := range e.containers {
		if id != "" && strings.HasPrefix(full, id) {
			return c, nil
		}
	}
	return nil, refuse(http.StatusNotFound, "No such container: %s", id)
}

func (e *Engine) create(c Container) (*Container, error) {
	image, err := e.findImage(c.Config.Image)
	if err != nil {
		return nil, err
	}
	c.ID = cmp.Or(c.ID, newID())
	c.Name = cmp.Or(c.Name, "unnamed_"+c.ID)
	if holder, taken := e.names[c.Name]; taken {
		return nil, refuse(http.StatusConflict, "Conflict. The container name %q is held by %s", "/"+c.Name, holder)
	}
	if err := errors.Join(os.MkdirAll(e.upperDir(&c), 0o700), os.MkdirAll(e.containerDir(&c), 0o700)); err != nil {
		return nil, err
	}
	labels := map[string]string{}
	maps.Copy(labels, image.Labels)
	maps.Copy(labels, c.Config.Labels)
	c.Config.Labels, c.Config.User = labels, cmp.Or(c.Config.User, image.User)
	c.image, c.ImageID, c.Created = image, image.ID, cmp.Or(c.Created, time.Now())
	c.Status, c.PID, c.process, c.execs, c.exited = container.StateCreated, 0, nil, nil, make(chan struct{})
	e.containers[c.ID], e.names[c.Name] = &c, c.ID
	e.announce(&c, events.ActionCreate)
	return &c, nil
}

// start runs a container. One that is only seeded as exited needs neither a process nor a live sandbox.
func (e *Engine) start(c *Container, live bool) error {
	if c.Running() {
		return nil
	}
	if live {
		if err := e.launch(c); err != nil {
			c.ExitCode, c.Error = 128, err.Error() // Docker sends no event for this
			return err
		}
	}
	if err := e.appendLog(c, nil); err != nil {
		return err
	}
	c.Status, c.StartedAt, c.ExitCode, c.Error, c.OOMKilled = container.StateRunning, time.Now(), 0, "", false
	e.changed(c, events.ActionStart)
	return nil
}

func (e *Engine) launch(c *Container) error {
	if mode := c.HostConfig.NetworkMode; mode.IsContainer() {
		if sandbox, err := e.find(mode.ConnectedContainer()); err != nil {
			return err
		} else if !sandbox.Running() {
			return refuse(http.StatusConflict, "cannot join the network of a container that is not running: %s", sandbox.ID)
		}
	}
	if !e.options.Processes {
		return nil
	}
	var namespaces uintptr
	if c.Config.NetworkDisabled || c.HostConfig.NetworkMode.IsNone() {
		namespaces = syscall.CLONE_NEWNET
	}
	var err error
	c.process, err = sleeper(namespaces, func(process *os.Process) {
		e.mu.Lock()
		defer e.mu.Unlock()
		if c.process == process {
			e.exit(c, exitKilled)
		}
	})
	if err == nil {
		c.PID = c.process.Pid
	}
	return err
}

// sleeper starts a process that leads its own session, and calls ended when it is gone.
func sleeper(namespaces uintptr, ended func(*os.Process)) (*os.Process, error) {
	cmd := exec.Command("sleep", "infinity")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: namespaces, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait()
		ended(cmd.Process)
	}()
	return cmd.Process, nil
}

func (e *Engine) exit(c *Container, code int) {
	if !c.Running() {
		return
	}
	if c.process != nil {
		_ = c.process.Kill()
	}
	c.Status, c.FinishedAt, c.ExitCode, c.PID, c.process = container.StateExited, time.Now(), code, 0, nil
	close(c.exited)
	c.exited = make(chan struct{})
	e.changed(c, events.ActionDie, "exitCode", strconv.Itoa(code))
}

func (e *Engine) changed(c *Container, action events.Action, pairs ...string) {
	if e.options.OnChange != nil {
		e.options.OnChange(*c)
	}
	e.announce(c, action, pairs...)
}

func (e *Engine) remove(c *Container) error {
	e.exit(c, exitKilled)
	close(c.exited)
	delete(e.containers, c.ID)
	delete(e.names, c.Name)
	for _, id := range c.execs {
		delete(e.execs, id)
	}
	e.announce(c, events.ActionDestroy)
	return errors.Join(os.RemoveAll(e.containerDir(c)), os.RemoveAll(filepath.Dir(e.upperDir(c))))
}
