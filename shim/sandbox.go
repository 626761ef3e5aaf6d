package shim

import (
	"context"
	"fmt"
	"time"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/cgroup"
	"github.com/dockshim/dockshim/internal/network"
	"github.com/dockshim/dockshim/internal/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// RunPodSandbox makes a pod's namespaces, held by a pause container, and gives it a network.
func (s *service) RunPodSandbox(ctx context.Context, r *runtimeapi.RunPodSandboxRequest) (*runtimeapi.RunPodSandboxResponse, error) {
	// 1. Decide everything, so that a bad request has no effect.
	spec, attachment, err := s.planSandbox(ctx, r)
	if err != nil {
		return nil, err
	}
	// 2. Keep other calls off this pod.
	release, err := s.locks.Acquire(ctx, spec.Name, exclusive)
	if err != nil {
		return nil, err
	}
	defer release()
	// 3. Create the pause, whose id becomes the sandbox's.
	pause, err := s.createPause(ctx, spec, r.GetConfig().GetMetadata())
	if err != nil {
		return nil, err
	}
	if err := s.bringUp(ctx, pause, attachment, r.GetConfig()); err != nil {
		s.undo(ctx, pause.ID, s.removeSandbox)
		return nil, err
	}
	s.announce(pause.ID, pause.ID, runtimeapi.ContainerEventType_CONTAINER_STARTED_EVENT)
	return &runtimeapi.RunPodSandboxResponse{PodSandboxId: pause.ID}, nil
}

func (s *service) bringUp(ctx context.Context, pause *translate.Object, attachment *pb.Attachment, config *runtimeapi.PodSandboxConfig) error {
	// 4. Record what a teardown will need, before there is anything to tear down.
	linux := config.GetLinux()
	record := &pb.SandboxRecord{Sandbox: pause.Sandbox, Attachment: attachment, Overhead: linux.GetOverhead(), Resources: linux.GetResources()}
	if err := s.sandboxes.Put(pause.ID, record); err != nil {
		return err
	}
	// 5. Write the files that its containers will share.
	if err := s.writePodFiles(pause, config.GetDnsConfig()); err != nil {
		return err
	}
	// 6. Start the pause.
	pause, err := s.start(ctx, pause.ID)
	if err != nil {
		return err
	} else if !pause.Running() {
		return fmt.Errorf("the pause container exited at once, with code %d", pause.ExitCode)
	}
	// 7. Off the host's network, pin its network namespace and run CNI.
	setUp := &pb.SetUp{PauseStartedAt: pause.StartedAt}
	if attachment != nil {
		if setUp.Ips, err = s.network.Add(ctx, pause.ID, pause.Pid, attachment); err != nil {
			return err
		}
		if err := network.SetSysctls(pause.ID, translate.NetworkSysctls(config)); err != nil {
			return err
		}
	}
	// 8. Save the result, which is what makes the sandbox ready.
	record = proto.CloneOf(record)
	record.SetUp = setUp
	return s.sandboxes.Put(pause.ID, record)
}

// planSandbox returns no attachment for a pod on the host's network.
func (s *service) planSandbox(ctx context.Context, r *runtimeapi.RunPodSandboxRequest) (spec translate.Spec, attachment *pb.Attachment, err error) {
	config := r.GetConfig()
	if err := translate.CheckSandbox(config); err != nil {
		return spec, nil, err
	}
	snapshot, err := s.mirror.Snapshot()
	if err != nil {
		return spec, nil, err
	}
	in := translate.SandboxInput{Config: config, Handler: r.GetRuntimeHandler(), PauseImage: s.pauseImage(), CreatedAt: time.Now().UnixNano()}
	if _, unknown := s.runtimeFor("", in.Handler); unknown != nil {
		_, _ = s.engine.Connect(ctx) // Docker may have been reloaded a moment ago.
	}
	if in.Runtime, err = s.runtimeFor("runtime_handler", in.Handler); err != nil {
		return spec, nil, err
	}
	in.Node = s.nodeFor(in.Runtime)
	if in.Runtime != in.Handler {
		in.Runtime = ""
	}
	if in.CgroupParent, err = cgroup.DockerParent(s.cgroupDriver(), config.GetLinux().GetCgroupParent()); err != nil {
		return spec, nil, err
	}
	security := config.GetLinux().GetSecurityContext()
	if in.Seccomp, err = s.loadProfiles(security); err != nil {
		return spec, nil, err
	}
	// The kubelet takes the newest for the current one, so stay in order if the clock steps back.
	for _, earlier := range snapshot.Sandboxes {
		if earlier.Sandbox.GetMetadata().GetUid() == config.GetMetadata().GetUid() {
			in.CreatedAt = max(in.CreatedAt, earlier.CreatedAt()+1)
		}
	}
	if spec, err = translate.SandboxSpec(in); err != nil || spec.Host.NetworkMode.IsHost() {
		return spec, nil, err
	}
	attachment, err = s.network.Plan(config, s.podCIDRs())
	return spec, attachment, err
}

// createPause pulls the pause image only when Docker says that it is missing.
func (s *service) createPause(ctx context.Context, spec translate.Spec, metadata *runtimeapi.PodSandboxMetadata) (*translate.Object, error) {
	makeRoom := func(holder *translate.Object) error {
		snapshot := s.mirror.LastKnown()
		switch p, _ := s.podIn(snapshot, holder.ID); {
		case !proto.Equal(holder.Sandbox.GetMetadata(), metadata):
			return nil
		case p.ready():
			return fmt.Errorf("sandbox %s has the same metadata: %w", p.id, errdefs.ErrAlreadyExists)
		case len(snapshot.ContainersOf(p.id)) > 0:
			return nil
		}
		return s.removeSandbox(ctx, holder.ID)
	}
	pause, err := s.create(ctx, spec, makeRoom)
	if !errdefs.IsNotFound(err) {
		return pause, err
	}
	if spec.Config.Image, err = s.ensurePauseImage(ctx); err != nil {
		return nil, err
	}
	return s.create(ctx, spec, makeRoom)
}

// UpdatePodSandboxResources only takes note: a pod's cgroup belongs to the kubelet.
func (s *service) UpdatePodSandboxResources(ctx context.Context, r *runtimeapi.UpdatePodSandboxResourcesRequest) (*runtimeapi.UpdatePodSandboxResourcesResponse, error) {
	return &runtimeapi.UpdatePodSandboxResourcesResponse{}, s.withPod(ctx, r.GetPodSandboxId(), exclusive, func(p pod) error {
		if p.record == nil { // One made here would keep the sandbox from being adopted.
			return fmt.Errorf("sandbox %s has no readable record: %w", p.id, errdefs.ErrFailedPrecondition)
		}
		record := proto.CloneOf(p.record)
		record.Overhead = translate.MergeResources(record.GetOverhead(), r.GetOverhead())
		record.Resources = translate.MergeResources(record.GetResources(), r.GetResources())
		s.sandboxes.Keep(p.id, record)
		return nil
	})
}
