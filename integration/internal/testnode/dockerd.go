package testnode

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
)

// Setup is a Docker to test on.
type Setup string

// The set-ups.
const (
	// Distro is the distribution's own Docker, with overlay2.
	Distro Setup = "distro"
	// Overlay2 is Docker 29 with the classic image store.
	Overlay2 Setup = "overlay2"
	// Containerd is Docker 29 with the containerd image store.
	Containerd Setup = "containerd"
)

// ContainerdSocket is that of a separate containerd, where the kubelet looks for one.
const ContainerdSocket = "/run/containerd/containerd.sock"

// ContainerdCRIConfig makes containerd a runtime for the node's kubelet, even without CAP_SYS_RESOURCE.
const ContainerdCRIConfig = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
restrict_oom_score_adj = true
sandbox_image = "` + Pause + `"
cni.bin_dir = "` + CNIBinDir + `"
`

func (s Setup) tools() []string {
	if s == Distro {
		return []string{"distro-docker"}
	}
	return []string{"docker", "runc"}
}

// Command prepares one of the set-up's programs, such as dockerd or containerd, with a PATH that holds the others.
func (s Setup) Command(name string, args ...string) *exec.Cmd {
	var path []string
	for _, tool := range s.tools() {
		path = append(path, Tool(tool, "bin"))
	}
	cmd := exec.Command(Tool(s.tools()[0], "bin", name), args...)
	cmd.Env = append(os.Environ(), "PATH="+strings.Join(path, ":")+":"+os.Getenv("PATH"))
	return cmd
}

// DockerdOptions vary how dockerd runs.
type DockerdOptions struct {
	// Config holds more keys for daemon.json, as in {"live-restore": true}.
	Config map[string]any
	// SeparateContainerd starts containerd beside dockerd, as packages do, rather than as its child.
	SeparateContainerd bool
	// ContainerdCRI turns on that containerd's own CRI plugin.
	ContainerdCRI bool
	// NoHook leaves out the entry by which Docker 20.10 knows the wrapper.
	NoHook bool
}

// Dockerd is the node's Docker daemon. To swap it or change its options, stop it, set the fields and start it.
type Dockerd struct {
	*Process
	Setup   Setup
	Options DockerdOptions
	// Containerd is the separate containerd, if there is one. It outlives dockerd.
	Containerd *Process

	// NamesShims is false for Docker 20.10, as of the last start.
	NamesShims bool

	shim *Shim
}

// Start starts dockerd, and its separate containerd unless that is running, and waits until it answers.
func (d *Dockerd) Start(t T) {
	t.Helper()
	config := map[string]any{"userland-proxy": false, "storage-driver": "overlay2"}
	if d.Setup != Distro {
		config["features"] = map[string]bool{"containerd-snapshotter": d.Setup == Containerd}
	}
	if d.Setup == Containerd {
		delete(config, "storage-driver")
	}
	if d.Options.SeparateContainerd {
		config["containerd"] = ContainerdSocket
		d.StartContainerd(t)
	} else {
		// dockerd would use a socket that it found there.
		d.Containerd.Stop(t)
		Must(t, os.RemoveAll(ContainerdSocket))
	}
	maps.Copy(config, d.Options.Config)
	if d.Setup == Distro && !d.Options.NoHook {
		runtimes := map[string]any{"dockshim": map[string]string{"path": "/run/dockshim/hook/bin/runc"}}
		if others, err := json.Marshal(config["runtimes"]); err == nil && config["runtimes"] != nil {
			Must(t, json.Unmarshal(others, &runtimes))
		}
		config["runtimes"] = runtimes
	}
	content, err := json.Marshal(config)
	Must(t, err)
	WriteFile(t, "/etc/docker/daemon.json", string(content))

	d.Process = StartProcess(t, "dockerd", d.Setup.Command("dockerd"))
	d.Await(t, func() error {
		_, err := ping(t.Context())
		return err
	})
	d.NamesShims = d.HasAPI(t, "1.42")
}

// StartContainerd starts the separate containerd, unless it is running.
func (d *Dockerd) StartContainerd(t T) {
	t.Helper()
	if d.Containerd.Running() {
		return
	}
	const config = "/etc/containerd/config.toml"
	WriteFile(t, config, "version = 2\ndisabled_plugins = [\"io.containerd.grpc.v1.cri\"]\n")
	if d.Options.ContainerdCRI {
		WriteFile(t, config, ContainerdCRIConfig)
	}
	d.Containerd = StartProcess(t, "containerd", d.Setup.Command("containerd", "--config", config))
	d.Containerd.Await(t, func() error { return Dial("unix", ContainerdSocket) })
}

// Restart stops dockerd, if it is running, and starts it.
func (d *Dockerd) Restart(t T) {
	t.Helper()
	d.Stop(t)
	d.Start(t)
}

// Use restarts dockerd as another set-up or with other options, and restores it when the test ends.
func (d *Dockerd) Use(t T, setup Setup, options DockerdOptions) {
	t.Helper()
	oldSetup, oldOptions := d.Setup, d.Options
	t.Cleanup(func() {
		d.Setup, d.Options = oldSetup, oldOptions
		d.Restart(t)
		if d.shim.Running() { // The next test may call it at once.
			d.shim.Await(t, d.shim.cri.Ready)
		}
	})
	d.Setup, d.Options = setup, options
	d.Restart(t)
}

// HasAPI reports whether the running daemon speaks the given version of the Engine API, such as "1.44", or a later one.
func (d *Dockerd) HasAPI(t T, version string) bool {
	t.Helper()
	has, err := ping(t.Context())
	Must(t, err)
	return len(has) > len(version) || len(has) == len(version) && has >= version
}

// ShimOf returns the id of the containerd shim process that a running container or sandbox is under.
func ShimOf(t T, id string) int {
	t.Helper()
	pid := Docker(t, "inspect", "--format", "{{.State.Pid}}", id)
	parent, err := strconv.Atoi(strings.TrimSpace(Command(t, "ps", "-o", "ppid=", pid)))
	Must(t, err)
	return parent
}

// ping returns dockerd's API version.
func ping(ctx context.Context) (string, error) {
	// Cleanups restart daemons too, after the test's context has ended.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), Timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://docker/_ping", nil)
	if err != nil {
		return "", err
	}
	resp, err := DockerTransport().RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", errors.New(resp.Status)
	}
	return resp.Header.Get("Api-Version"), nil
}

// DockerTransport sends every request to the node's dockerd.
func DockerTransport() *http.Transport {
	return &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", DockerSocket)
		},
	}
}

// Dial returns nil if something listens at the address.
func Dial(network, address string) error {
	conn, err := net.DialTimeout(network, address, Timeout)
	if err != nil {
		return err
	}
	return conn.Close()
}
