// Package blockio reads the node's classes of block I/O: named sets of weights and throttles for its disks.
// The file and the annotations are those of containerd and CRI-O.
package blockio

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/go-logr/logr"
	library "github.com/intel/goresctrl/pkg/blockio"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/host/textfile"
)

// Config is described by the flags of the same names.
type Config struct {
	File                   string
	IgnoreNotEnabledErrors bool
}

// Classes are never changed. The zero value is a node that has none.
type Classes struct {
	config Config
	byName map[string]*specs.LinuxBlockIO
}

// Load finds the disks that the file names, as they are now.
func Load(config Config) (Classes, error) {
	classes := Classes{config: config, byName: map[string]*specs.LinuxBlockIO{}}
	if config.File == "" {
		return classes, nil
	}
	text, err := textfile.Read(config.File)
	if err != nil {
		return classes, err
	}
	library.SetLogger(slog.New(logr.ToSlogHandler(klog.Background())))
	if err := library.SetConfigFromData(text, false); err != nil {
		return classes, fmt.Errorf("%s: %w", config.File, err)
	}
	for _, name := range library.GetClasses() {
		if classes.byName[name], err = library.OciLinuxBlockIO(name); err != nil {
			return classes, fmt.Errorf("%s: %w", config.File, err)
		}
	}
	return classes, nil
}

// Annotated returns the limits that a container's annotations ask for, or else its pod's. It is nil if neither do.
func (c Classes) Annotated(container *runtimeapi.ContainerConfig, podAnnotations map[string]string) (*specs.LinuxBlockIO, error) {
	name, err := library.ContainerClassFromAnnotations(container.GetMetadata().GetName(), container.GetAnnotations(), podAnnotations)
	if err != nil || name == "" || c.config.File == "" && c.config.IgnoreNotEnabledErrors {
		return nil, err
	}
	return c.Named(name)
}

// Named returns the limits of one class.
func (c Classes) Named(name string) (*specs.LinuxBlockIO, error) {
	limits, known := c.byName[name]
	switch {
	case known:
		return limits, nil
	case c.config.File == "":
		return nil, fmt.Errorf("block I/O class %q: this node has none, as --blockio-config-file is not set: %w", name, errdefs.ErrFailedPrecondition)
	}
	return nil, fmt.Errorf("block I/O class %q: this node has only %q: %w", name, slices.Sorted(maps.Keys(c.byName)), errdefs.ErrInvalidArgument)
}
