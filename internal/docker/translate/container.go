package translate

import (
	"cmp"
	"maps"
	"path/filepath"

	"github.com/docker/docker/api/types/container"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/oci"
	pb "github.com/dockshim/dockshim/proto"
)

// ContainerInput is a checked request, with what was looked up for it.
type ContainerInput struct {
	Config        *runtimeapi.ContainerConfig
	SandboxConfig *runtimeapi.PodSandboxConfig // As this request repeats it.
	PodID         string
	Sandbox       *pb.Sandbox
	Placement     *pb.Placement
	Image         *Image
	User          *runtimeapi.LinuxContainerUser
	TargetID      string            // The container whose PID namespace it joins, if any.
	Target        *pb.Container     // That one's record.
	GVisor        *oci.GVisor       // Its pod's sandbox, if that has one.
	Volumes       map[string]*Image // The images that it mounts, by the references in Config.
	PodFiles      map[string]string // Files such as /etc/resolv.conf, each to its path on the host.
	PodShm        string            // The pod's /dev/shm, if its holder is a process.
	Seccomp       []byte            // The file that SeccompProfile names.
	LogOptions    map[string]string
	CreatedAt     int64
	Features      Features
	AwaitsPlugins bool // It may not start until NRI plugins have adjusted it.

	// The rest follows from the operator's settings.
	BlockIO        *specs.LinuxBlockIO // The limits of its class, if it has one.
	OwnsDevices    bool
	CgroupWritable bool
}

// ContainerSpec describes one of a pod's containers, whatever its launcher.
func ContainerSpec(in ContainerInput) (Spec, error) {
	record := containerRecord(in)
	labels, err := dockerLabels(&pb.Label{Kind: &pb.Label_Container{Container: record}})
	if err != nil {
		return Spec{}, err
	}
	config := &container.Config{
		Image:       in.Image.NameInDocker(in.Config.GetImage()),
		Entrypoint:  in.Config.GetCommand(),
		Cmd:         in.Config.GetArgs(),
		Labels:      labels,
		OpenStdin:   in.Config.GetStdin(),
		StdinOnce:   in.Config.GetStdinOnce(),
		Tty:         in.Config.GetTty(),
		StopSignal:  signalToDocker(in.Config.GetStopSignal()),
		StopTimeout: gracePeriod(in.Config),
		Healthcheck: noHealthCheck(),
	}
	if dir := in.Config.GetWorkingDir(); dir != "" {
		config.WorkingDir = inContainer(dir)
	}
	for _, env := range in.Config.GetEnvs() {
		config.Env = append(config.Env, env.GetKey()+"="+string(env.GetValue()))
	}

	linux := in.Config.GetLinux()
	host := newHostConfig(in.Placement.GetCgroupParent(), in.Placement.GetRuntime(), in.Features)
	config.User, host.GroupAdd = dockerUser(in)
	// The mode is named because the one in daemon.json may drop lines.
	host.LogConfig = container.LogConfig{Type: "local", Config: map[string]string{"mode": "blocking"}}
	maps.Copy(host.LogConfig.Config, in.LogOptions)
	spec := Spec{
		Platform: &in.Image.Platform,
		Name:     ContainerName(in.Sandbox.GetMetadata(), in.Config.GetMetadata()), Config: config, Host: host, Record: record,
		Edits: &oci.Edits{
			Mounts: map[string]oci.Mount{}, CDIDevices: cdiNames(in.Config), BlockIO: in.BlockIO,
			Ambient: ambientCapabilities(linux.GetSecurityContext().GetCapabilities(), in.Features.Capabilities),
		},
	}
	err = cmp.Or(
		in.Features.check(),
		joinNamespaces(spec, linux.GetSecurityContext().GetNamespaceOptions(), in),
		setSecurity(host, in),
		setResources(spec, linux.GetResources(), in.Features),
		setMounts(spec, in),
		setCgroupWritable(spec, in),
	)
	setDevices(spec, in)
	return spec, err
}

// WithMonitor returns a copy that comes to our shim binary, under the name that Docker knows it by, and can start no other way.
func (s Spec) WithMonitor(dockerRuntime, podID string, placement *pb.Placement) Spec {
	host, edits := *s.Host, *s.Edits
	host.Runtime, host.Sysctls, host.Annotations = dockerRuntime, map[string]string{oci.Guard: "1"}, maps.Clone(host.Annotations)
	maps.Copy(host.Sysctls, s.Host.Sysctls)
	delete(host.Annotations, shimGroupAnnotation)
	edits.PodID, edits.InPause, edits.Monitor = podID, placement.GetPauseId() != "", &oci.Monitor{LogPath: s.Record.GetLogPath()}
	s.Host, s.Edits = &host, &edits
	return s
}

// WithBufferedLog is for a Docker whose daemon.json sets max-buffer-size for its log driver. That
// can't be unset, and forbids the blocking mode. So the buffer is made as large as one of the log's files.
func (s Spec) WithBufferedLog() Spec {
	host := *s.Host
	options := maps.Clone(host.LogConfig.Config)
	options["mode"], options["max-buffer-size"] = "non-blocking", options["max-size"]
	host.LogConfig.Config, s.Host = options, &host
	return s
}

func containerRecord(in ContainerInput) *pb.Container {
	asked := in.Config.GetImage()
	name := cmp.Or(asked.GetUserSpecifiedImage(), asked.GetImage())
	record := &pb.Container{
		Metadata:      in.Config.GetMetadata(),
		CreatedAt:     in.CreatedAt,
		Labels:        in.Config.GetLabels(),
		Annotations:   in.Config.GetAnnotations(),
		SandboxId:     in.PodID,
		Image:         &runtimeapi.ImageSpec{Image: name, UserSpecifiedImage: asked.GetUserSpecifiedImage(), RuntimeHandler: asked.GetRuntimeHandler()},
		ImageId:       in.Image.ID,
		ImageRef:      in.Image.Ref(name),
		Mounts:        statusMounts(in.Config.GetMounts(), in.Volumes),
		Resources:     in.Config.GetLinux().GetResources(),
		User:          in.User,
		Launcher:      in.Placement.GetLauncher(),
		AwaitsPlugins: in.AwaitsPlugins,
		Seccomp:       SeccompProfile(in.Config.GetLinux().GetSecurityContext()),
	}
	if in.Placement.GetPauseId() == "" {
		_, record.JoinsHoldersPids = ownPID(in.Config.GetLinux().GetSecurityContext().GetNamespaceOptions(), in)
	}
	if dir := cmp.Or(in.SandboxConfig.GetLogDirectory(), in.Sandbox.GetLogDirectory()); dir != "" && in.Config.GetLogPath() != "" {
		record.LogPath = filepath.Join(dir, in.Config.GetLogPath())
	}
	return record
}
