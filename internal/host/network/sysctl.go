package network

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
)

// setSysctls writes net.* sysctls in a pod's namespace. It comes after ADD: only then does eth0 exist.
func setSysctls(id string, sysctls map[string]string) error {
	if len(sysctls) == 0 {
		return nil
	}
	return InNamespace(NamespacePath(id), func() error {
		for _, name := range slices.Sorted(maps.Keys(sysctls)) {
			if err := setSysctl(name, sysctls[name]); err != nil {
				return fmt.Errorf("linux.sysctls[%s]: %w: %w", name, err, errdefs.ErrInvalidArgument)
			}
		}
		return nil
	})
}

func setSysctl(name, value string) error {
	// A slash in a name stands for a dot in a file's name, as in the interface eth0.100.
	path := strings.NewReplacer(".", "/", "/", ".").Replace(name)
	if !strings.HasPrefix(path, "net/") || path != filepath.Clean(path) {
		return errors.New("not a sysctl of the network namespace")
	}
	return os.WriteFile("/proc/sys/"+path, []byte(value), 0)
}
