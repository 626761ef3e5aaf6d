package dockertest

import (
	"archive/tar"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/storage"
)

const (
	minimumMemory = 6 << 20
	onlyRuntime   = "runc"
)

var validName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]+$`)

func (e *Engine) createContainer(w http.ResponseWriter, r *http.Request) error {
	request := container.CreateRequest{Config: &container.Config{}, HostConfig: &container.HostConfig{}}
	if err := decode(r, &request); err != nil {
		return err
	}
	seed := Container{Name: r.URL.Query().Get("name"), Config: *request.Config, HostConfig: *cmp.Or(request.HostConfig, &container.HostConfig{})}
	if err := e.validate(&seed); err != nil {
		return err
	}
	if host := &seed.HostConfig; host.MemorySwap == 0 {
		host.MemorySwap = 2 * host.Memory
	}
	id, err := e.Add(seed)
	if err != nil {
		return err
	}
	return reply(w, http.StatusCreated, container.CreateResponse{ID: id})
}

func (e *Engine) validate(c *Container) error {
	host := &c.HostConfig
	switch {
	case c.Name != "" && !validName.MatchString(c.Name):
		return refuse(http.StatusBadRequest, "Invalid container name (%s)", c.Name)
	case host.NetworkMode.IsContainer() && (c.Config.Hostname != "" || len(c.Config.ExposedPorts) > 0):
		return refuse(http.StatusBadRequest, "conflicting options: a host name or ports, and a container's network")
	case host.Memory != 0 && host.Memory < minimumMemory:
		return refuse(http.StatusBadRequest, "Minimum memory limit allowed is 6MB")
	case host.MemorySwap > 0 && host.MemorySwap < host.Memory:
		return refuse(http.StatusBadRequest, "the swap limit is below the memory limit")
	case host.Runtime != "" && host.Runtime != onlyRuntime && (!e.options.Shims || !strings.Contains(host.Runtime, ".")):
		return refuse(http.StatusBadRequest, "unknown runtime %s", host.Runtime)
	}
	targets := map[string]bool{}
	for _, m := range host.Mounts {
		if targets[m.Target] {
			return refuse(http.StatusBadRequest, "Duplicate mount point: %s", m.Target)
		}
		targets[m.Target] = true
		if m.Type != mount.TypeBind || m.BindOptions != nil && m.BindOptions.CreateMountpoint {
			continue
		}
		if _, err := os.Stat(m.Source); err != nil {
			return refuse(http.StatusBadRequest, "bind source path does not exist: %s", m.Source)
		}
	}
	return nil
}

func (e *Engine) listContainers(w http.ResponseWriter, r *http.Request) error {
	filter, err := parseFilters(r)
	if err != nil {
		return err
	}
	all, list := flag(r, "all") || filter.Contains("status"), []container.Summary{}
	for _, c := range e.Containers() {
		if (all || c.Running()) && filter.MatchKVList("label", c.Config.Labels) && filter.FuzzyMatch("id", c.ID) &&
			filter.ExactMatch("status", c.Status) && (filter.Match("name", c.Name) || filter.Match("name", "/"+c.Name)) {
			summary := container.Summary{
				ID: c.ID, Names: []string{"/" + c.Name}, Image: c.Config.Image, ImageID: c.ImageID,
				Created: c.Created.Unix(), Labels: c.Config.Labels, State: c.Status, Mounts: mountPoints(&c),
			}
			summary.HostConfig.NetworkMode = string(c.HostConfig.NetworkMode)
			list = append(list, summary)
		}
	}
	return reply(w, http.StatusOK, list)
}

// snapshot returns a copy of the container that a request names.
func (e *Engine) snapshot(r *http.Request) (found Container, err error) {
	err = e.with(r.PathValue("id"), func(c *Container) error { found = *c; return nil })
	return found, err
}

func (e *Engine) inspectContainer(w http.ResponseWriter, r *http.Request) error {
	c, err := e.snapshot(r)
	if err != nil {
		return err
	}
	base := &container.ContainerJSONBase{
		ID: c.ID, Name: "/" + c.Name, Image: c.ImageID, Created: stamp(c.Created), Platform: "linux", HostConfig: &c.HostConfig,
		State: &container.State{
			Status: c.Status, Running: c.Running(), Paused: c.Status == container.StatePaused, Pid: c.PID,
			OOMKilled: c.OOMKilled, ExitCode: c.ExitCode, Error: c.Error, StartedAt: stamp(c.StartedAt), FinishedAt: stamp(c.FinishedAt),
		},
	}
	if !e.options.ContainerdStore {
		base.GraphDriver = storage.DriverData{Name: "overlay2", Data: map[string]string{"UpperDir": e.upperDir(&c)}}
	}
	if flag(r, "size") {
		base.SizeRw = &c.SizeRw
	}
	return reply(w, http.StatusOK, container.InspectResponse{
		ContainerJSONBase: base, Config: &c.Config, Mounts: mountPoints(&c), NetworkSettings: &container.NetworkSettings{},
	})
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

func mountPoints(c *Container) []container.MountPoint {
	var points []container.MountPoint
	for _, m := range c.HostConfig.Mounts {
		point := container.MountPoint{Type: m.Type, Source: m.Source, Destination: m.Target, RW: !m.ReadOnly}
		if m.Type == mount.TypeBind {
			point.Propagation = cmp.Or(cmp.Or(m.BindOptions, &mount.BindOptions{}).Propagation, mount.PropagationRPrivate)
		}
		points = append(points, point)
	}
	for _, bind := range c.HostConfig.Binds {
		source, rest, _ := strings.Cut(bind, ":")
		target, mode, _ := strings.Cut(rest, ":")
		point := container.MountPoint{Type: mount.TypeBind, Source: source, Destination: target, Mode: mode, RW: true, Propagation: mount.PropagationRPrivate}
		for option := range strings.SplitSeq(mode, ",") {
			if option == "ro" {
				point.RW = false
			} else if slices.Contains(mount.Propagations, mount.Propagation(option)) {
				point.Propagation = mount.Propagation(option)
			}
		}
		points = append(points, point)
	}
	return points
}

// mutate runs do on the container that a request names, and answers with no content if it succeeds.
func (e *Engine) mutate(w http.ResponseWriter, r *http.Request, do func(*Container) error) error {
	if err := e.with(r.PathValue("id"), do); err != nil {
		return err
	}
	return reply(w, http.StatusNoContent, nil)
}

func (e *Engine) startContainer(w http.ResponseWriter, r *http.Request) error {
	return e.mutate(w, r, func(c *Container) error {
		if c.Running() {
			return refuse(http.StatusNotModified, "already started")
		}
		return e.start(c, true)
	})
}

func (e *Engine) killContainer(w http.ResponseWriter, r *http.Request) error {
	signal := strings.TrimPrefix(r.URL.Query().Get("signal"), "SIG")
	return e.mutate(w, r, func(c *Container) error {
		if !c.Running() {
			return refuse(http.StatusConflict, "container %s is not running", c.ID)
		}
		e.announce(c, events.ActionKill)
		if signal == "" || signal == "KILL" || signal == "9" {
			e.exit(c, exitKilled)
		} else if !c.IgnoresTerm {
			e.exit(c, 0)
		}
		return nil
	})
}

func (e *Engine) waitContainer(w http.ResponseWriter, r *http.Request) error {
	c, err := e.snapshot(r)
	if err != nil {
		return err
	}
	_ = reply(w, http.StatusOK, nil)
	_ = http.NewResponseController(w).Flush()
	condition := container.WaitCondition(r.URL.Query().Get("condition"))
	for waiting := c.Running() || condition == container.WaitConditionNextExit || condition == container.WaitConditionRemoved; waiting; {
		select {
		case <-c.exited:
		case <-r.Context().Done():
			return nil
		}
		c, err = e.snapshot(r)
		waiting = err == nil && condition == container.WaitConditionRemoved
	}
	_ = json.NewEncoder(w).Encode(container.WaitResponse{StatusCode: int64(c.ExitCode)})
	return nil
}

func (e *Engine) updateContainer(w http.ResponseWriter, r *http.Request) error {
	var update container.UpdateConfig
	if err := decode(r, &update); err != nil {
		return err
	}
	err := e.with(r.PathValue("id"), func(c *Container) error {
		have := &c.HostConfig.Resources
		if update.Memory != 0 && update.Memory < minimumMemory {
			return refuse(http.StatusBadRequest, "Minimum memory limit allowed is 6MB")
		}
		if update.MemorySwap == 0 && have.MemorySwap > 0 && update.Memory > have.MemorySwap {
			return refuse(http.StatusConflict, "the memory limit is above the swap limit")
		}
		have.Memory, have.MemorySwap = cmp.Or(update.Memory, have.Memory), cmp.Or(update.MemorySwap, have.MemorySwap)
		have.CPUShares, have.PidsLimit = cmp.Or(update.CPUShares, have.CPUShares), cmp.Or(update.PidsLimit, have.PidsLimit)
		have.CPUPeriod, have.CPUQuota = cmp.Or(update.CPUPeriod, have.CPUPeriod), cmp.Or(update.CPUQuota, have.CPUQuota)
		have.CpusetCpus, have.CpusetMems = cmp.Or(update.CpusetCpus, have.CpusetCpus), cmp.Or(update.CpusetMems, have.CpusetMems)
		e.announce(c, events.ActionUpdate)
		return nil
	})
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, container.UpdateResponse{})
}

func (e *Engine) removeContainer(w http.ResponseWriter, r *http.Request) error {
	return e.mutate(w, r, func(c *Container) error {
		if c.Running() && !flag(r, "force") {
			return refuse(http.StatusConflict, "cannot remove container %s: it is running", c.ID)
		}
		return e.remove(c)
	})
}

// archive serves one of the Files of a container's image, or a folder that holds some, without its content.
func (e *Engine) archive(w http.ResponseWriter, r *http.Request) error {
	c, err := e.snapshot(r)
	if err != nil {
		return err
	}
	name := path.Clean(r.URL.Query().Get("path"))
	content, found := c.image.Files[name]
	stat := container.PathStat{Name: path.Base(name), Size: int64(len(content)), Mode: 0o644}
	header := tar.Header{Name: stat.Name, Size: stat.Size, Mode: 0o644}
	for file := range c.image.Files {
		if strings.HasPrefix(file, strings.TrimSuffix(name, "/")+"/") {
			found, stat.Mode, header.Typeflag = true, fs.ModeDir|0o755, tar.TypeDir
		}
	}
	if !found {
		return refuse(http.StatusNotFound, "Could not find the file %s in container %s", name, c.ID)
	}
	encoded, err := json.Marshal(stat)
	if err != nil {
		return err
	}
	w.Header().Set("X-Docker-Container-Path-Stat", base64.StdEncoding.EncodeToString(encoded))
	w.Header().Set("Content-Type", "application/x-tar")
	archive := tar.NewWriter(w)
	_ = archive.WriteHeader(&header)
	_, _ = io.WriteString(archive, content)
	_ = archive.Close()
	return nil
}
