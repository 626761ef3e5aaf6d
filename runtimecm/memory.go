package runtimecm

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/go-units"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Below this, dockerd would be killed in ordinary use.
const minMemoryLimit = 150 * units.MiB

func totalRAM() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // fails only for a bad pointer
	return int64(info.Totalram) * int64(info.Unit)
}

// parseMemoryLimit returns bytes, or 0 for no limit. Too small a size is a
// mistake, but a share is raised, since one flag serves nodes of all sizes.
func parseMemoryLimit(text string, ram int64) (int64, error) {
	if text == "" {
		return 0, nil
	}
	refuse := func(why string) (int64, error) {
		return 0, fmt.Errorf("memory limit %q %s: %w", text, why, errdefs.ErrInvalidArgument)
	}
	if number, isShare := strings.CutSuffix(text, "%"); isShare {
		if percent, err := strconv.ParseFloat(number, 64); err == nil && percent > 0 && percent <= 100 {
			return max(int64(float64(ram)*percent/100), minMemoryLimit), nil
		}
		return refuse("is not a share above 0% and up to 100%")
	}
	size := text
	if strings.HasSuffix(size, "i") {
		size += "B" // Kubernetes writes 2Gi
	}
	limit, err := units.RAMInBytes(size)
	switch {
	case err != nil || limit < 0 || limit >= 1<<62:
		return refuse("is neither a size such as 2GiB nor a share of RAM such as 70%")
	case limit < minMemoryLimit:
		return refuse("is under 150MiB")
	}
	return limit, nil
}

// CheckSwapOff returns an error that names the swap devices in use, if there are any.
func CheckSwapOff() error { return checkSwapOff(procfs.DefaultMountPoint) }

func checkSwapOff(mountPoint string) error {
	proc, err := procfs.NewFS(mountPoint)
	var swaps []*procfs.Swap
	if err == nil {
		swaps, err = proc.Swaps()
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // a kernel without swap has no such file
		return fmt.Errorf("look for swap: %w", err)
	}
	var devices []string
	for _, swap := range swaps {
		devices = append(devices, strings.ReplaceAll(swap.Filename, `\040`, " "))
	}
	if len(devices) > 0 {
		return errors.New("swap is on: " + strings.Join(devices, ", "))
	}
	return nil
}
