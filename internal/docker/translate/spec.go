// Package translate turns CRI requests into Docker's terms, and Docker's answers back into CRI's.
//
// It is pure: no I/O and no clock. What it needs to know of the node comes in as arguments.
// What a kubelet can send and containerd runs is run with the same result. The rest fails with an
// error that names the field: Check functions refuse what is wrong anywhere, and Spec functions
// what this node can't do. Only the first fault is reported, so that an error has one kind.
package translate

import (
	"fmt"
	"reflect"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/docker"
	pb "github.com/dockshim/dockshim/proto"
)

// Spec is a Docker container, ready to create.
type Spec struct {
	Name   string
	Config *container.Config
	Host   *container.HostConfig
	// Platform, if set, is the image's own. It spares Docker one look at the image.
	Platform *ocispec.Platform
	// Record is what the labels of a pod's container hold.
	Record *pb.Container
	// Edits are all that Docker's API can't say of it. It must never start without them.
	Edits *oci.Edits
}

// SameToDocker reports whether Docker would make the same container from both.
func (s Spec) SameToDocker(other Spec) bool {
	return reflect.DeepEqual(s.Config, other.Config) && reflect.DeepEqual(s.Host, other.Host)
}

// WithImage returns a copy that names its image by ref.
func (s Spec) WithImage(ref string) Spec {
	config := *s.Config
	config.Image, s.Config = ref, &config
	return s
}

// Features is what Docker, the pod's OCI runtime and the kernel can do.
type Features struct {
	docker.Features
	CgroupV2          bool
	RecursiveReadOnly bool
	OOMPolicy         bool // An annotation can set this property of a container's systemd scope.
}

// check refuses a Docker that cannot confine any pod. With userns-remap it gives a container that
// opts out, as all of ours must, a writable cgroup tree and an image with shifted owners.
func (n Features) check() error {
	if n.UsernsRemap {
		return unsupported("userns-remap in Docker's daemon.json", "pods could lift their own limits; remove that setting")
	}
	return nil
}

// invalid is the error for a field that no node would accept.
func invalid(field, format string, args ...any) error {
	return fmt.Errorf("%s: %s: %w", field, fmt.Sprintf(format, args...), errdefs.ErrInvalidArgument)
}

// unsupported is the error for a sound field that can't be honoured. It is not Unimplemented,
// which a client would take to mean the whole call.
func unsupported(field, cause string) error {
	return fmt.Errorf("%s: not supported: %s: %w", field, cause, errdefs.ErrFailedPrecondition)
}

// newHostConfig overrides the daemon-wide defaults that would change what a pod asked for.
func newHostConfig(cgroupParent, runtime string, node Features) *container.HostConfig {
	cgroupNamespace := container.CgroupnsModeHost
	if node.CgroupV2 {
		cgroupNamespace = container.CgroupnsModePrivate
	}
	return &container.HostConfig{
		CgroupnsMode:    cgroupNamespace,
		ContainerIDFile: ownerMark,
		Annotations:     map[string]string{},
		Runtime:         runtime,
		Init:            new(false),
		UsernsMode:      "host",
		RestartPolicy:   container.RestartPolicy{Name: container.RestartPolicyDisabled},
		Resources:       container.Resources{CgroupParent: cgroupParent},
	}
}

// noHealthCheck turns off an image's HEALTHCHECK: probes are the kubelet's job.
func noHealthCheck() *container.HealthConfig {
	return &container.HealthConfig{Test: []string{"NONE"}}
}

// TransientLabel marks the containers that TransientSpec describes, and TransientPrefix starts their names.
const (
	TransientLabel  = "io.dockshim.probe"
	TransientPrefix = "dockshim_probe_"
)

// TransientSpec describes a container that is never started: Docker shows an image's files only
// through a container.
func TransientSpec(imageID, unique string) Spec {
	return Spec{
		Name: TransientPrefix + unique,
		Config: &container.Config{
			Image:           imageID,
			Entrypoint:      []string{"/never-started"},
			Labels:          map[string]string{TransientLabel: ""},
			NetworkDisabled: true,
		},
		Host: &container.HostConfig{NetworkMode: "none", UsernsMode: "host", LogConfig: container.LogConfig{Type: "none"}},
	}
}

// HoldLabel marks the containers that HoldSpec describes, and HoldPrefix starts their names.
const (
	HoldLabel  = "io.dockshim.hold"
	HoldPrefix = "dockshim_hold_"
	// HoldProgram is where such a container needs the sleeper.
	HoldProgram = "/dockshim-hold"
)

// HoldSpec describes a container that only sleeps, and runs nothing of its image. Docker deletes no image
// that a running container was made from.
func HoldSpec(imageID, ref string) Spec {
	return Spec{
		Name: HoldPrefix + ShortID(imageID),
		Config: &container.Config{
			Image:           ref,
			Entrypoint:      []string{HoldProgram},
			User:            fmt.Sprintf("%d:%[1]d", holderUser),
			WorkingDir:      "/",
			Labels:          map[string]string{HoldLabel: ""},
			NetworkDisabled: true,
			StopSignal:      "SIGKILL",
			Healthcheck:     noHealthCheck(),
		},
		Host: &container.HostConfig{
			NetworkMode: "none", IpcMode: container.IPCModeNone, UsernsMode: "host", LogConfig: container.LogConfig{Type: "none"},
			// Every Docker has runc. The default runtime might start a VM, or grant the GPUs that the image asks for.
			Runtime: "runc", Init: new(false), CapDrop: []string{allCapabilities}, SecurityOpt: []string{noNewPrivileges(true)},
			// It comes back with Docker, even while dockshim is down.
			RestartPolicy: container.RestartPolicy{Name: container.RestartPolicyAlways},
		},
	}
}

// ImageMountPath is where a transient container made by WithImageMount has its image.
const ImageMountPath = "/dockshim-image"

// WithImageMount returns a transient container that also mounts its image, and so shows what Docker's own files cover in a root.
func (s Spec) WithImageMount() Spec {
	host := *s.Host
	host.Mounts = []mount.Mount{{Type: mount.TypeImage, Source: ShortID(s.Config.Image), Target: ImageMountPath, ReadOnly: true}}
	s.Host = &host
	return s
}
