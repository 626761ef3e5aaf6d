package devices

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// Describe takes the path on the node for each path in a container.
func Describe(hostPaths map[string]string) (devices []specs.LinuxDevice) {
	for _, path := range slices.Sorted(maps.Keys(hostPaths)) {
		if device, found := statDevice(hostPaths[path]); found {
			device.Path = path
			devices = append(devices, device)
		}
	}
	return devices
}

// AddAll adds the devices that Docker gives a privileged container, each at its own path.
func AddAll(hostPaths map[string]string) {
	_ = filepath.WalkDir("/dev", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil: // It has just gone.
		case entry.IsDir() && slices.Contains([]string{"pts", "shm", "mqueue"}, entry.Name()):
			return filepath.SkipDir
		case entry.Type()&fs.ModeDevice != 0 && entry.Name() != "console" && hostPaths[path] == "":
			hostPaths[path] = path
		}
		return nil
	})
}

// FindOnHost gives the node's path for each of the devices that it has just so. Docker can only copy a device from the node.
func FindOnHost(devices []specs.LinuxDevice) map[string]string {
	paths := map[string]string{}
	for _, want := range devices {
		for _, path := range []string{want.Path, kernelsName(want)} {
			have, found := statDevice(path)
			if found && have.Type == want.Type && have.Major == want.Major && have.Minor == want.Minor &&
				isUnsetOr(want.FileMode, *have.FileMode) && isUnsetOr(want.UID, *have.UID) && isUnsetOr(want.GID, *have.GID) {
				paths[want.Path] = path
			}
		}
	}
	return paths
}

func isUnsetOr[T comparable](given *T, value T) bool { return given == nil || *given == value }

// kernelsName returns the path at which the kernel itself makes a device, or "".
func kernelsName(device specs.LinuxDevice) string {
	kind := map[string]string{"c": "char", "b": "block"}[device.Type]
	facts, _ := os.ReadFile(fmt.Sprintf("/sys/dev/%s/%d:%d/uevent", kind, device.Major, device.Minor))
	for line := range strings.Lines(string(facts)) {
		if name, found := strings.CutPrefix(line, "DEVNAME="); found {
			return filepath.Join("/dev", strings.TrimSpace(name))
		}
	}
	return ""
}

func statDevice(path string) (device specs.LinuxDevice, found bool) {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return device, false
	}
	kind, found := map[uint32]string{unix.S_IFCHR: "c", unix.S_IFBLK: "b"}[stat.Mode&unix.S_IFMT]
	return specs.LinuxDevice{
		Type: kind, Major: int64(unix.Major(stat.Rdev)), Minor: int64(unix.Minor(stat.Rdev)),
		FileMode: new(fs.FileMode(stat.Mode).Perm()), UID: &stat.Uid, GID: &stat.Gid,
	}, found
}
