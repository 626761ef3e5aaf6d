package pod

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// Run makes a ready sandbox from a checked request, or leaves nothing.
func (s *Store) Run(ctx context.Context, r *runtimeapi.RunPodSandboxRequest, containers Containers) (id string, err error) {
	config := r.GetConfig()
	// 1. Plan the network, so that a node without one refuses before anything is made.
	record := &pb.SandboxRecord{Overhead: config.GetLinux().GetOverhead(), Resources: config.GetLinux().GetResources()}
	if config.GetLinux().GetSecurityContext().GetNamespaceOptions().GetNetwork() != runtimeapi.NamespaceMode_NODE {
		if record.Attachment, err = s.network.Plan(config, r.GetRuntimeHandler()); err != nil {
			return "", err
		}
	}
	// 2. Keep other calls off this pod.
	unlock, err := s.locks.Lock(ctx, translate.SandboxName(config.GetMetadata()), calls.Exclusive)
	if err != nil {
		return "", err
	}
	defer unlock()
	// 3. Create the holder, which gives the sandbox its id. The sandbox is not listed until it is ready.
	createdAt := s.creationTime(config.GetMetadata())
	show := s.unfinished.Mark(config.GetMetadata().GetUid(), createdAt)
	defer show()
	if id, err = s.createHolder(ctx, r, createdAt, containers); err != nil {
		return "", err
	}
	done := false
	defer calls.UndoUnless(ctx, &done, id, func(ctx context.Context, id string) error { return s.remove(ctx, id, containers) })
	err = s.bringUp(ctx, id, record, config)
	done = err == nil
	return id, err
}

func (s *Store) bringUp(ctx context.Context, id string, record *pb.SandboxRecord, config *runtimeapi.PodSandboxConfig) error {
	// 4. Choose its launcher. Record that, and what a teardown will need, before there is anything to tear down.
	p, err := s.withHolder(id)
	if err != nil {
		return err
	}
	record.Sandbox = p.Sandbox
	if record.Placement, err = s.holders.Choose(ctx, p); err != nil {
		return err
	}
	if err := s.save(id, record); err != nil {
		return err
	}
	// 5. Write the files that its containers will share.
	if err := s.writeFiles(p, config.GetDnsConfig()); err != nil {
		return err
	}
	// 6. Start the holder, and its monitor.
	var ips []string
	err = s.holders.Start(ctx, s.GetOrBare(id), func(pid int) (err error) {
		// 7. Off the host's network, attach its network namespace.
		if record.Attachment != nil {
			ips, err = s.network.Add(ctx, id, pid, record.Attachment, networkSysctls(p, config))
		}
		return err
	})
	if err != nil {
		return err
	}
	if p, err = s.withHolder(id); err != nil {
		return err
	}
	if !p.Holder.Running() {
		return errExitedAtOnce(p.Holder.ExitCode)
	}
	// 8. Tell NRI plugins, which may add to its network or refuse it.
	if err := s.plugins.PodRunning(ctx, p, ips); err != nil {
		return err
	}
	// 9. Save the result, which is what makes the sandbox ready.
	record = proto.CloneOf(record)
	record.SetUp = &pb.SetUp{PauseStartedAt: p.Holder.StartedAt, Ips: ips}
	return s.save(id, record)
}

func networkSysctls(p *Pod, config *runtimeapi.PodSandboxConfig) map[string]string {
	if p.HasProcess() {
		return translate.HolderNetworkSysctls(config)
	}
	return translate.NetworkSysctls(config)
}

func errExitedAtOnce(code int32) error {
	return fmt.Errorf("the process that holds the pod exited at once, with code %d", code)
}

func (s *Store) withHolder(id string) (*Pod, error) {
	if p := s.Get(id); p != nil && p.Holder != nil {
		return p, nil
	}
	return nil, errRemovedMeanwhile(id)
}

func errRemovedMeanwhile(id string) error {
	return fmt.Errorf("sandbox %s was removed meanwhile: %w", id, errdefs.ErrAborted)
}

// creationTime is now, or later if the clock has stepped back: the kubelet takes the newest sandbox for the current one.
func (s *Store) creationTime(metadata *runtimeapi.PodSandboxMetadata) int64 {
	now := time.Now().UnixNano()
	for _, earlier := range s.withUID(metadata.GetUid()) {
		now = max(now, earlier.Sandbox.GetCreatedAt()+1)
	}
	return now
}

func (s *Store) withUID(uid string) []*Pod {
	return slices.DeleteFunc(s.All(), func(p *Pod) bool { return p.Sandbox.GetMetadata().GetUid() != uid })
}

// createHolder deals with the pod's earlier sandboxes.
//
// A request may come again after its caller gave up on a call that then succeeded. Like containerd we refuse
// it, and keep the sandbox: the kubelet finds that in its next list, and goes on with it.
func (s *Store) createHolder(ctx context.Context, r *runtimeapi.RunPodSandboxRequest, createdAt int64, containers Containers) (string, error) {
	metadata := r.GetConfig().GetMetadata()
	makeRoom := func(id string) error {
		switch p := s.Get(id); {
		case p == nil || !proto.Equal(p.Sandbox.GetMetadata(), metadata):
			return nil
		case p.Ready():
			return fmt.Errorf("sandbox %s has the same metadata: %w", id, errdefs.ErrAlreadyExists)
		case containers.AnyIn(id):
			return nil
		}
		return s.remove(ctx, id, containers)
	}
	for _, earlier := range s.withUID(metadata.GetUid()) {
		if err := makeRoom(earlier.ID); err != nil {
			return "", err
		}
	}
	return s.holders.Create(ctx, r, createdAt, makeRoom)
}
