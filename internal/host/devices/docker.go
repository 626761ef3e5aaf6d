package devices

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

// LeaveToDocker is AddToEdits for a container that gets no edits, and asks Docker for its CDI devices.
func LeaveToDocker(spec translate.Spec, dirs []string) (translate.Spec, error) {
	names := translate.RequestedCDIDevices(spec.Host)
	if len(names) == 0 {
		return spec, nil
	}
	added, err := resolve(spec, names, dirs)
	if err != nil {
		return spec, err
	}
	return leaveToDocker(spec, added.Spec)
}

// leaveToDocker takes what the devices add. Docker injects them first, and then sets the user and the mounts over them.
func leaveToDocker(spec translate.Spec, added *specs.Spec) (translate.Spec, error) {
	for _, m := range added.Mounts {
		if fate := fateInDocker(m, spec.Host); fate != "" {
			return spec, translate.NeedsMonitor(fmt.Sprintf("CDI_devices: a mount at %s, which %s", m.Destination, fate))
		}
	}
	host := *spec.Host
	for _, gid := range added.Process.User.AdditionalGids {
		if group := strconv.FormatUint(uint64(gid), 10); !slices.Contains(host.GroupAdd, group) {
			host.GroupAdd = append(slices.Clip(host.GroupAdd), group)
		}
	}
	spec.Host = &host
	return spec, nil
}

// fateInDocker says what would spoil a device's mount, or returns "".
func fateInDocker(m specs.Mount, host *container.HostConfig) string {
	covers := append(slices.Sorted(maps.Keys(host.Tmpfs)), "/dev/shm")
	for _, volume := range host.Mounts {
		covers = append(covers, volume.Target)
	}
	for _, cover := range covers {
		if strings.HasPrefix(filepath.Join("/", m.Destination)+"/", cover+"/") {
			return "Docker would hide with the mount at " + cover
		}
	}
	if host.ReadonlyRootfs && !slices.Contains(m.Options, "ro") && !slices.Contains(m.Options, "rro") && !worksReadOnly(m.Source) {
		return "Docker would make read-only with the root"
	}
	return ""
}

// worksReadOnly reports whether a path is a socket, a pipe or a device. A read-only mount stops no write to those.
func worksReadOnly(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&(fs.ModeSocket|fs.ModeNamedPipe|fs.ModeDevice) != 0
}
