package runtimecm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/dockshim/dockshim/internal/host/proc"
)

// daemons is a dockerd and the containerd that it uses; either may be missing.
type daemons struct {
	dockerd, containerd process
	config              dockerdConfig
}

func (d daemons) running() []process {
	return slices.DeleteFunc([]process{d.dockerd, d.containerd}, func(p process) bool { return p.pid == 0 })
}

// greetings make each daemon write something.
var greetings = map[string]string{
	roleDockerd:    "GET /_ping HTTP/1.0\r\n\r\n",
	roleContainerd: "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
}

// server says how to find a daemon.
type server struct {
	role   string // also part of its program's name
	socket string
}

// FindDockerd returns the id of the process that serves an endpoint.
func FindDockerd(ctx context.Context, endpoint string) (pid int, _ error) {
	found, err := findDockerd(ctx, endpoint)
	return found.dockerd.pid, err
}

func findDockerd(ctx context.Context, endpoint string) (daemons, error) {
	socket, isLocal := strings.CutPrefix(endpoint, "unix://")
	if !isLocal {
		return daemons{}, fmt.Errorf("dockerd is left alone: behind %s it may be on any machine", endpoint)
	}
	dockerd, err := server{roleDockerd, socket}.find(ctx)
	if err != nil {
		return daemons{}, err
	}
	return daemons{dockerd: dockerd, config: configOf(dockerd)}, nil
}

// find asks the socket who serves it. If it keeps silent, it is the process of that name which holds that very socket.
func (s server) find(ctx context.Context) (process, error) {
	pid, answered, err := whoAnswers(ctx, s.socket, greetings[s.role])
	// EAGAIN is a full backlog: someone listens.
	if err != nil && !errors.Is(err, syscall.EAGAIN) {
		return process{}, fmt.Errorf("%s is not found: %w", s.role, err)
	}
	if answered {
		return s.check(pid)
	}
	for _, pid := range proc.Named(s.role) {
		if p, err := s.check(pid); err == nil && p.listensOn(s.socket) {
			return p, nil
		}
	}
	return process{}, fmt.Errorf("%s is not found: %s is silent, and no %[1]s in this PID namespace holds it", s.role, s.socket)
}

func (s server) check(pid int) (process, error) {
	p, ok := identify(pid, s.role)
	switch {
	case pid != 0 && !ok:
		return process{}, fmt.Errorf("%s is not found: it has just ended", s.role)
	case pid == 0 || !p.inOurPIDNamespace():
		return process{}, fmt.Errorf("%s is left alone: %s is served from another PID namespace", s.role, s.socket)
	case !strings.Contains(proc.Program(pid), s.role):
		return process{}, fmt.Errorf("%s is left alone: %s is served by %s, which hides it", s.role, s.socket, proc.Program(pid))
	}
	return p, nil
}

// dockerdConfig is the part of dockerd's settings that leads to its containerd and shims.
type dockerdConfig struct {
	Containerd       string `json:"containerd"`
	ExecRoot         string `json:"exec-root"`
	Namespace        string `json:"containerd-namespace"`
	PluginsNamespace string `json:"containerd-plugins-namespace"`
}

// configOf reads dockerd's flags and file: Docker's API tells this only in recent versions.
func configOf(dockerd process) dockerdConfig {
	args := proc.ArgsOf(dockerd.pid)
	var file dockerdConfig
	data, _ := os.ReadFile(proc.Resolve(dockerd.pid, cmp.Or(args.Flag("config-file"), "/etc/docker/daemon.json")))
	_ = json.Unmarshal(data, &file) // it need not exist, and dockerd would not have started on a bad one
	return dockerdConfig{
		Containerd:       strings.TrimPrefix(cmp.Or(args.Flag("containerd"), file.Containerd), "unix://"),
		ExecRoot:         cmp.Or(args.Flag("exec-root"), file.ExecRoot, "/var/run/docker"),
		Namespace:        cmp.Or(args.Flag("containerd-namespace"), file.Namespace, "moby"),
		PluginsNamespace: cmp.Or(args.Flag("containerd-plugins-namespace"), file.PluginsNamespace, "plugins.moby"),
	}
}

// containerdSocket makes dockerd's own choice again: the address it was given,
// else the containerd that it started, else the system's.
func (c dockerdConfig) containerdSocket() string {
	if c.Containerd != "" {
		return c.Containerd
	}
	// Unlike the socket, the pid file stays while dockerd restarts a containerd of its own.
	own := filepath.Join(c.ExecRoot, "containerd")
	if _, err := os.Stat(filepath.Join(own, "containerd.pid")); err == nil {
		return filepath.Join(own, "containerd.sock")
	}
	return "/run/containerd/containerd.sock"
}

// Under --userns-remap, dockerd adds the remapped root to its namespaces' names.
var remapSuffix = regexp.MustCompile(`-\d+\.\d+$`)

func (c dockerdConfig) owns(namespace string) bool {
	ours := []string{c.Namespace, c.PluginsNamespace}
	return slices.Contains(ours, namespace) || slices.Contains(ours, remapSuffix.ReplaceAllString(namespace, ""))
}
