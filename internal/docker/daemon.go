package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/swarm"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/docker/api/types/versions"
	"github.com/docker/docker/client"

	"github.com/dockshim/dockshim/internal/host/proc"
)

// The first API versions with what we use.
const (
	oldestAPI          = "1.41"
	newCapabilitiesAPI = "1.42"
	shimRuntimesAPI    = "1.42"
	annotationsAPI     = "1.43"
	readOnlyModeAPI    = "1.44"
	imageMountsAPI     = "1.48"
)

// Daemon is what a Docker daemon says of itself. It is never changed.
type Daemon struct {
	Version    string // Never parsed: what it can do is asked.
	APIVersion string // The one that we agreed on.
	RootDir    string
	CDIDirs    []string

	StorageDriver   string
	ContainerdStore bool // Images are in containerd, not in a graph driver.

	CgroupDriver string // "cgroupfs", "systemd" or "none".
	LiveRestore  bool
	Swarm        bool   // It is part of one.
	LogDriver    string // The default one, whose options other containers of that driver inherit.

	ContainerdCommit  string
	ContainerdAddress string // Empty where the daemon doesn't tell.
	// SharesPIDs means that the process ids which it reports are ours too.
	SharesPIDs bool

	DefaultRuntime string
	Runtimes       map[string]Runtime
	// FindsShims means that a runtime needs no entry in daemon.json if its shim is on containerd's PATH.
	FindsShims bool

	Features
}

// Features are what a daemon can do for a container, on any of its runtimes.
type Features struct {
	Seccomp, AppArmor, SELinux bool
	SeccompOffByDefault        bool
	UsernsRemap                bool
	SwapLimit                  bool
	CDI                        bool
	Annotations                bool // It passes annotations to the OCI runtime.
	ReadOnlyModes              bool // A read-only bind can be made recursive or not.
	ImageMounts                bool

	MinOOMScore  int64
	Capabilities []string
	// ShimBuild changes when Docker or containerd is upgraded. It is empty where containers can't share a shim.
	ShimBuild string
}

// Runtime is one of the daemon's OCI runtimes.
type Runtime struct {
	// Command is its program and first arguments. It is empty for a runtime that is a containerd shim, such as Kata.
	Command []string
	// Shim is the type or path of such a shim, where that can be learned.
	Shim              string
	RecursiveReadOnly bool
}

func describe(ctx context.Context, api *client.Client) (*Daemon, error) {
	ping, err := api.Ping(ctx)
	if err != nil {
		return nil, err
	}
	api.NegotiateAPIVersionPing(ping)
	speaks := func(version string) bool { return versions.GreaterThanOrEqualTo(api.ClientVersion(), version) }
	if !speaks(oldestAPI) {
		return nil, fmt.Errorf("the daemon speaks API %s, and dockshim needs %s (Docker 20.10) or later: %w",
			ping.APIVersion, oldestAPI, errdefs.ErrFailedPrecondition)
	}
	info, err := api.Info(ctx)
	if err != nil {
		return nil, err
	}
	secures := func(name string) bool {
		return slices.ContainsFunc(info.SecurityOptions, func(option string) bool {
			return slices.Contains(strings.Split(option, ","), "name="+name)
		})
	}
	daemon := &Daemon{
		Version:          info.ServerVersion,
		APIVersion:       api.ClientVersion(),
		RootDir:          info.DockerRootDir,
		CDIDirs:          info.CDISpecDirs,
		StorageDriver:    info.Driver,
		ContainerdStore:  slices.Contains(info.DriverStatus, [2]string{"driver-type", "io.containerd.snapshotter.v1"}),
		ContainerdCommit: info.ContainerdCommit.ID,
		CgroupDriver:     info.CgroupDriver,
		LiveRestore:      info.LiveRestoreEnabled,
		Swarm:            !slices.Contains([]swarm.LocalNodeState{"", swarm.LocalNodeStateInactive}, info.Swarm.LocalNodeState),
		LogDriver:        info.LoggingDriver,
		DefaultRuntime:   info.DefaultRuntime,
		Runtimes:         map[string]Runtime{},
		FindsShims:       speaks(shimRuntimesAPI),
		Features: Features{
			UsernsRemap:         secures("userns"),
			Seccomp:             secures("seccomp"),
			AppArmor:            secures("apparmor"),
			SELinux:             secures("selinux"),
			SeccompOffByDefault: slices.Contains(info.SecurityOptions, "name=seccomp,profile=unconfined"),
			SwapLimit:           info.SwapLimit,
			CDI:                 len(info.CDISpecDirs) > 0,
			Annotations:         speaks(annotationsAPI),
			ReadOnlyModes:       speaks(readOnlyModeAPI),
			ImageMounts:         speaks(imageMountsAPI),
		},
	}
	pid := listenerPID(ctx, api)
	daemon.Capabilities, daemon.MinOOMScore = privileges(pid)
	if !speaks(newCapabilitiesAPI) {
		daemon.Capabilities = slices.DeleteFunc(daemon.Capabilities, func(name string) bool {
			return name == "CAP_PERFMON" || name == "CAP_BPF" || name == "CAP_CHECKPOINT_RESTORE"
		})
	}
	daemon.SharesPIDs = proc.SameFile("/proc/self/ns/pid", proc.Path(pid, "ns/pid"))
	if daemon.Annotations {
		daemon.ShimBuild = daemon.Version + " " + daemon.ContainerdCommit
	}
	if info.Containerd != nil {
		daemon.ContainerdAddress = info.Containerd.Address
	}
	for name, runtime := range info.Runtimes {
		described := Runtime{RecursiveReadOnly: daemon.ReadOnlyModes && hasMountOption(runtime, "rro")}
		if runtime.Path != "" {
			described.Command = append([]string{runtime.Path}, runtime.Args...)
		} else {
			described.Shim = cmp.Or(runtime.Type, configuredShim(pid, name))
		}
		daemon.Runtimes[name] = described
	}
	return daemon, nil
}

func hasMountOption(runtime system.RuntimeWithStatus, option string) bool {
	var features struct {
		MountOptions []string `json:"mountOptions"`
	}
	err := json.Unmarshal([]byte(runtime.Status["org.opencontainers.runtime-spec.features"]), &features)
	return err == nil && slices.Contains(features.MountOptions, option)
}
