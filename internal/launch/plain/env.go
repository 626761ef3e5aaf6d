package plain

import (
	"encoding/json"
	"os"

	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/core/container"
	"github.com/dockshim/dockshim/internal/host/proc"
)

// deviceEnv returns the environment that a container with CDI devices was
// started with, and nil for any other. Docker gives an exec only the variables
// in the container's config, which lacks those of the devices.
func deviceEnv(c *container.Container) []string {
	if !c.CDI {
		return nil
	}
	// The environment of its first process won't do, since a program may overwrite that. Its parent is containerd's
	// shim, which runs in the bundle of the first container that it served. All bundles are in one folder.
	var spec struct{ Process struct{ Env []string } }
	text, err := os.ReadFile(proc.Path(proc.Parent(c.Pid), "cwd/../"+c.ID+"/config.json"))
	if err == nil {
		err = json.Unmarshal(text, &spec)
	}
	if err != nil {
		klog.ErrorS(err, "Cannot read a container's OCI spec, so a command runs without the variables of its CDI devices", "container", c.ID)
	}
	return spec.Process.Env
}
