package stream

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/prometheus/procfs"
	"k8s.io/klog/v2"
)

// deviceEnv returns the environment that a container with CDI devices was
// started with, and nil for any other. Docker gives an exec only the variables
// in the container's config, which lacks those of the devices.
func deviceEnv(target Target) []string {
	if !target.CDI {
		return nil
	}
	env, err := specEnv(target)
	if err != nil {
		klog.ErrorS(err, "Cannot read a container's OCI spec, so a command runs without the variables of its CDI devices", "container", target.ID)
	}
	return env
}

// specEnv reads the environment from the container's OCI bundle. That of its
// first process won't do, since a program may change or overwrite its own.
func specEnv(target Target) ([]string, error) {
	process, err := procfs.NewProc(target.Pid)
	if err != nil {
		return nil, err
	}
	stat, err := process.Stat()
	if err != nil {
		return nil, err
	}
	// The parent is containerd's shim. It runs in the bundle of the first
	// container that it served, and all bundles are in one folder.
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/cwd/../%s/config.json", stat.PPID, target.ID))
	if err != nil {
		return nil, err
	}
	var spec struct {
		Process struct {
			Env []string `json:"env"`
		} `json:"process"`
	}
	if err := json.Unmarshal(data, &spec); err != nil {
		return nil, err
	}
	return spec.Process.Env, nil
}
