package shim

import (
	"fmt"
	"os"
	"strings"

	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/cgroup"
	"github.com/dockshim/dockshim/internal/textfile"
	"github.com/dockshim/dockshim/internal/translate"
)

// What this node can do. All of it may be asked only once the mirror has connected.

const (
	// legacyHandler is cri-dockerd's name for the default runtime.
	legacyHandler = "docker"

	appArmorProfiles = "/sys/kernel/security/apparmor/profiles"
)

func (s *service) cgroupDriver() cgroup.Driver {
	if s.engine.Daemon().CgroupDriver == string(cgroup.Systemd) {
		return cgroup.Systemd
	}
	return cgroup.Cgroupfs
}

// systemdOwnsV2 reports whether containers are in cgroup v2 scopes, whose files systemd may rewrite.
func (s *service) systemdOwnsV2() bool { return s.cgroups.V2() && s.cgroupDriver() == cgroup.Systemd }

// runtimeFor returns the Docker runtime behind a RuntimeClass handler.
func (s *service) runtimeFor(field, handler string) (string, error) {
	daemon := s.engine.Daemon()
	if _, known := daemon.Runtimes[handler]; known {
		return handler, nil
	}
	if handler == "" || handler == legacyHandler {
		return daemon.DefaultRuntime, nil
	}
	return "", fmt.Errorf("%s: Docker has no runtime %q: %w", field, handler, errdefs.ErrInvalidArgument)
}

func (s *service) nodeFor(runtime string) translate.Node {
	daemon := s.engine.Daemon()
	if daemon.MinOOMScore > translate.SandboxOOMScore {
		s.warnOOMScore.Do(func() {
			klog.Warningf("dockerd lacks CAP_SYS_RESOURCE: OOM scores below %d are raised to that", daemon.MinOOMScore)
		})
	}
	node := translate.Node{
		Seccomp:             daemon.Seccomp,
		SeccompOffByDefault: daemon.SeccompOffByDefault,
		AppArmor:            daemon.AppArmor,
		SELinux:             daemon.SELinux,
		UsernsRemap:         daemon.UsernsRemap,
		CgroupV2:            s.cgroups.V2(),
		Capabilities:        daemon.Capabilities,
		SwapLimit:           daemon.SwapLimit,
		CDI:                 daemon.CDI,
		ImageMounts:         daemon.ImageMounts,
		ReadOnlyModes:       daemon.ReadOnlyModes,
		RecursiveReadOnly:   daemon.Runtimes[runtime].RecursiveReadOnly && kernelHasRecursiveReadOnly(),
		OOMPolicy:           daemon.Annotations && s.scopesTakeOOMPolicy.Load(),
		MinOOMScore:         daemon.MinOOMScore,
	}
	if daemon.Annotations {
		node.ShimBuild = daemon.Version + " " + daemon.ContainerdCommit
	}
	return node
}

// kernelHasRecursiveReadOnly asks for no change to no mount, which only an old kernel doesn't understand.
func kernelHasRecursiveReadOnly() bool {
	return unix.MountSetattr(-1, "", 0, &unix.MountAttr{}) != unix.ENOSYS
}

// loadProfiles finds the security profiles that a request names, and returns seccomp's file, if any.
func (s *service) loadProfiles(security translate.SecurityContext) ([]byte, error) {
	if len(translate.SELinuxLabels(security)) > 0 && !s.engine.Daemon().SELinux {
		s.warnSELinux.Do(func() { klog.Warning("Docker runs without SELinux: pods' SELinux labels have no effect") })
	}
	if name := translate.AppArmorName(security); name != "" {
		// Where the list can't be read, the start will tell.
		if loaded, err := os.ReadFile(appArmorProfiles); err == nil && !strings.Contains("\n"+string(loaded), "\n"+name+" (") {
			return nil, fmt.Errorf("linux.security_context.apparmor: profile %q is not loaded: %w", name, errdefs.ErrInvalidArgument)
		}
	}
	path := translate.SeccompProfile(security).GetLocalhostRef()
	if path == "" {
		return nil, nil
	}
	text, err := textfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("linux.security_context.seccomp: %w: %w", err, errdefs.ErrInvalidArgument)
	}
	return text, nil
}
