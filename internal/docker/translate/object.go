package translate

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/oci"
	pb "github.com/dockshim/dockshim/proto"
)

// ReasonOOMKilled is the reason of a container that failed after the kernel had killed one of its processes for lack of memory.
const ReasonOOMKilled = "OOMKilled"

// ReasonCannotRun marks a container whose start failed. The kubelet then looks for no log.
const ReasonCannotRun = "ContainerCannotRun"

// Object is a Docker container that belongs to a pod. It is never changed, so it, and the messages that it
// points to, may be shared between replies.
type Object struct {
	ID string
	// Exactly one of these two is set. A pause container has the Sandbox.
	Sandbox   *pb.Sandbox
	Container *pb.Container
	// Damage says why its record was unreadable, and its other labels stood in.
	Damage error
	State

	maps *EncodedMaps
}

// State is what an inspect tells of a container, beyond its labels.
type State struct {
	Name    string // Docker's.
	Image   string // As it was named at the creation.
	ImageID string // What that name stood for.
	// Adopted means that another runtime made it.
	Adopted bool
	// Unconfirmed means that only Docker's list has told of it, so all but its state is unknown.
	Unconfirmed bool
	// Lost means that Docker no longer has it, as after a prune. It has exited, and only our record tells of it.
	Lost bool
	// Monitored means that its start, and its exit if it has ended, are as its pod's monitor saw them.
	Monitored bool

	Phase                 runtimeapi.ContainerState
	StartedAt, FinishedAt int64 // Nanoseconds since the epoch, or 0.
	ExitCode              int32
	Reason, Message       string
	Pid, MonitorPid       int

	CgroupParent string // As Docker takes it.
	Runtime      string
	Hostname     string
	HostUTS      bool
	TTY, Stdin   bool
	StdinOnce    bool
	CDI          bool   // It has CDI devices.
	StopSignal   string // As Docker spells it. It is empty for SIGTERM.
	MountLabel   string
	UpperDir     string // The writable layer, where Docker tells.
	JSONLogPath  string // An adopted container's log.
	Confinement
}

// Unmarked describes a container that has no readable record of ours, or returns nil if it is no part of a pod.
type Unmarked func(container.InspectResponse) *pb.Label

// Running is true of a paused container too.
func (f *State) Running() bool { return f.Phase == runtimeapi.ContainerState_CONTAINER_RUNNING }

// Exited is true of a container that failed to start too.
func (f *State) Exited() bool { return f.Phase == runtimeapi.ContainerState_CONTAINER_EXITED }

// NeverStarted is true until the first attempt to start the container.
func (f *State) NeverStarted() bool { return f.Phase == runtimeapi.ContainerState_CONTAINER_CREATED }

// HasStatus is false while all that is known is that it doesn't run. Its exit code would be a guess.
func (f *State) HasStatus() bool { return !f.Unconfirmed || f.Running() }

// Key implements calls.Keyed.
func (o *Object) Key() string { return o.ID }

// CreatedAt is in nanoseconds since the epoch.
func (o *Object) CreatedAt() int64 {
	return cmp.Or(o.Sandbox.GetCreatedAt(), o.Container.GetCreatedAt())
}

// WithLostExit returns a copy that ended at the given time with an exit code that nobody knows, and so failed.
// The code and the reason are containerd's for that case.
func (o Object) WithLostExit(finishedAt int64) *Object {
	o.Phase, o.Pid, o.FinishedAt = runtimeapi.ContainerState_CONTAINER_EXITED, 0, max(finishedAt, o.StartedAt)
	o.ExitCode, o.Reason, o.Message = 255, "Unknown", "The process has ended, but Docker missed its exit code"
	return &o
}

// WithStatus returns a copy that runs, or has ended, as its monitor says.
func (o Object) WithStatus(s control.Status) *Object {
	o.Monitored, o.Phase, o.Pid, o.StartedAt = true, runtimeapi.ContainerState_CONTAINER_RUNNING, s.PID, s.StartedAt
	o.MonitorPid, o.FinishedAt, o.ExitCode, o.Reason, o.Message = s.MonitorPID, 0, 0, "", ""
	switch {
	case s.ExitLost:
		lost := o.WithLostExit(s.FinishedAt)
		lost.Message = "The pod's monitor was killed, so the container was too, and its exit code is unknown"
		return lost
	case s.Ended():
		o.Phase, o.Pid, o.FinishedAt = runtimeapi.ContainerState_CONTAINER_EXITED, 0, s.FinishedAt
		o.ExitCode, o.Reason = s.ExitCode, exitReason(int(s.ExitCode), s.OOMKilled)
	}
	return &o
}

// WithOOMKill returns a copy of an exited container, with the reason that it has after an OOM kill.
func (o Object) WithOOMKill() *Object {
	if code := int(o.ExitCode); o.Reason == exitReason(code, false) {
		o.Reason = exitReason(code, true)
	}
	return &o
}

// WithExitOf returns a copy that has ended as another copy did.
func (o Object) WithExitOf(known *Object) *Object {
	o.Monitored, o.Phase, o.Pid, o.StartedAt, o.FinishedAt = known.Monitored, known.Phase, 0, known.StartedAt, known.FinishedAt
	o.ExitCode, o.Reason, o.Message = known.ExitCode, known.Reason, known.Message
	return &o
}

// FromInspect returns nil for a container that is no part of a pod. Known is what was last seen
// of it, if anything: its record can't have changed, whatever it has been renamed to.
func FromInspect(details container.InspectResponse, known *Object, unmarked Unmarked) *Object {
	if details.ContainerJSONBase == nil || details.State == nil || details.Config == nil || details.HostConfig == nil {
		return known
	}
	config, host := details.Config, details.HostConfig
	o := &Object{ID: details.ID, State: State{
		Name:         strings.TrimPrefix(details.Name, "/"),
		Image:        config.Image,
		ImageID:      details.Image,
		Adopted:      host.ContainerIDFile != ownerMark,
		CgroupParent: host.CgroupParent,
		Runtime:      host.Runtime,
		Hostname:     config.Hostname,
		TTY:          config.Tty,
		Stdin:        config.OpenStdin,
		StdinOnce:    config.StdinOnce,
		CDI:          len(host.DeviceRequests) > 0,
		StopSignal:   config.StopSignal,
		MountLabel:   details.MountLabel,
		UpperDir:     details.GraphDriver.Data["UpperDir"],
		Confinement: Confinement{
			Privileged: host.Privileged, ReadonlyRoot: host.ReadonlyRootfs, HostIPC: host.IpcMode.IsHost(), HostPID: host.PidMode.IsHost(),
			OwnPID:          host.PidMode == "",
			NoNewPrivileges: slices.Contains(host.SecurityOpt, noNewPrivileges(true)) || slices.Contains(host.SecurityOpt, "no-new-privileges"),
			OOMScore:        host.OomScoreAdj, WorkingDir: config.WorkingDir,
		},
	}}
	if o.Adopted {
		o.JSONLogPath = details.LogPath
	}
	o.HostUTS = host.UTSMode.IsHost() || o.Adopted && host.NetworkMode.IsHost()

	if known != nil && !known.Unconfirmed {
		o.Sandbox, o.Container, o.Damage, o.maps = known.Sandbox, known.Container, known.Damage, known.maps
	} else {
		var record *pb.Label
		if !o.Adopted {
			record, o.Damage = decodeRecord(config.Labels[RecordLabel])
		}
		if record == nil {
			record = unmarked(details)
		}
		if record == nil {
			return nil
		}
		o.setRecord(record)
		if o.Damage != nil && o.Container != nil && host.Sysctls[oci.Guard] != "" { // It still needs its edits.
			o.Container.Launcher = pb.Launcher_WRAPPED
		}
	}
	o.setState(details.State)
	return o
}

// FromSummary stands in for FromInspect when Docker lists a container but won't inspect it.
// Leaving it out, or calling it UNKNOWN, would have the kubelet run it again.
func FromSummary(summary container.Summary, unmarked Unmarked) *Object {
	// A summary doesn't show ownerMark, but an image can't supply a name either.
	if len(summary.Names) == 0 || !strings.HasPrefix(summary.Names[0], "/"+NamePrefix) {
		return nil
	}
	host := &container.HostConfig{NetworkMode: container.NetworkMode(summary.HostConfig.NetworkMode)}
	if _, ours := summary.Labels[RecordLabel]; ours {
		host.ContainerIDFile = ownerMark
	}
	o := FromInspect(container.InspectResponse{
		ContainerJSONBase: &container.ContainerJSONBase{
			ID:         summary.ID,
			Name:       summary.Names[0],
			Created:    time.Unix(summary.Created, 0).Format(time.RFC3339),
			Image:      summary.ImageID,
			State:      &container.State{Running: summary.State == container.StateRunning || summary.State == container.StatePaused},
			HostConfig: host,
		},
		Config: &container.Config{Image: summary.Image, Labels: summary.Labels},
	}, nil, unmarked)
	if o == nil {
		return nil
	}
	o.Unconfirmed = true
	if !o.Running() && summary.State != container.StateCreated {
		return o.WithLostExit(0)
	}
	return o
}

// FromState stands in for FromInspect with the state from an earlier one. It returns nil if the record is unreadable.
func FromState(summary container.Summary, state State) *Object {
	record, err := decodeRecord(summary.Labels[RecordLabel])
	if err != nil {
		return nil
	}
	o := &Object{ID: summary.ID, State: state}
	o.setRecord(record)
	return o
}

func (o *Object) setRecord(record *pb.Label) {
	o.Sandbox, o.Container = record.GetSandbox(), record.GetContainer()
	if o.Container != nil {
		o.maps = encodeContainerMaps(o.Container)
	}
}

func (o *Object) setState(state *container.State) {
	o.StartedAt = Nanoseconds(state.StartedAt)
	finishedAt := Nanoseconds(state.FinishedAt)
	switch {
	case state.Running:
		o.Phase, o.Pid = runtimeapi.ContainerState_CONTAINER_RUNNING, state.Pid
		return
	case o.StartedAt == 0 && finishedAt == 0 && state.ExitCode == 0:
		o.Phase = runtimeapi.ContainerState_CONTAINER_CREATED
		return
	case o.StartedAt == 0 && state.ExitCode != 0:
		o.Reason, o.StartedAt = ReasonCannotRun, o.CreatedAt()
	default:
		o.Reason = exitReason(state.ExitCode, state.OOMKilled)
	}
	o.Phase, o.ExitCode = runtimeapi.ContainerState_CONTAINER_EXITED, int32(state.ExitCode)
	o.Message = state.Error
	// Docker 20.10 can stamp a quick exit before its start.
	o.FinishedAt = max(finishedAt, o.StartedAt)
}

func exitReason(code int, oomKilled bool) string {
	switch {
	case code == 0: // The OOM flag is also set when only a child was killed.
		return "Completed"
	case oomKilled:
		return ReasonOOMKilled
	}
	return "Error"
}

// Nanoseconds returns 0 for the year 1, which is Docker's "never".
func Nanoseconds(stamp string) int64 {
	t, err := time.Parse(time.RFC3339Nano, stamp)
	if err != nil || t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

// Time takes nanoseconds since the epoch, or 0 for never.
func Time(nanos int64) time.Time {
	if nanos == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanos)
}
