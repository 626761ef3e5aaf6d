package shim

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/translate"
)

// undoTimeout bounds the clean-up after a failed call. What it leaves is listed, and the kubelet
// removes that in turn.
const undoTimeout = time.Minute

// StopPodSandbox kills a pod's containers and frees its address.
func (s *service) StopPodSandbox(ctx context.Context, r *runtimeapi.StopPodSandboxRequest) (*runtimeapi.StopPodSandboxResponse, error) {
	err := s.withPod(ctx, r.GetPodSandboxId(), exclusive, func(p pod) error { return s.stopSandbox(ctx, p.id) })
	return &runtimeapi.StopPodSandboxResponse{}, goneIsDone(err)
}

// RemovePodSandbox stops a pod if need be, and removes all trace of it but its log files.
func (s *service) RemovePodSandbox(ctx context.Context, r *runtimeapi.RemovePodSandboxRequest) (*runtimeapi.RemovePodSandboxResponse, error) {
	err := s.withPod(ctx, r.GetPodSandboxId(), exclusive, func(p pod) error { return s.removeSandbox(ctx, p.id) })
	return &runtimeapi.RemovePodSandboxResponse{}, goneIsDone(err)
}

// stopSandbox needs the pod's exclusive lock.
func (s *service) stopSandbox(ctx context.Context, id string) error {
	if err := s.sandboxes.Problems()[id]; errdefs.IsFailedPrecondition(err) {
		return err // Only the newer release that wrote the record knows how to undo it.
	}
	kill := func(o *translate.Object) error { return s.stop(ctx, o, 0) }
	snapshot := s.mirror.LastKnown()
	if err := forEach(snapshot.ContainersOf(id), kill); err != nil {
		return err
	}
	// The namespace is pinned, so the network need not wait for the pause to end.
	killPause := sync.OnceValue(func() error {
		if pause := snapshot.Object(id); pause != nil {
			return kill(pause)
		}
		return nil
	})
	go func() { _ = killPause() }()
	networkErr := s.detach(ctx, id, killPause)
	return errors.Join(killPause(), networkErr)
}

// detach first voids the address, durably, so that it is never reported once another pod can have it.
// It needs no room on the disk, since evicting pods is how a node makes room.
func (s *service) detach(ctx context.Context, id string, killPause func() error) error {
	record := s.sandboxes.Get(id)
	if record.GetAttachment() == nil {
		return nil
	}
	if record.GetSetUp() != nil {
		record = proto.CloneOf(record)
		record.SetUp = nil
		// A set-up holds for one run of the pause, so the end of that run voids it just as well.
		if err := s.sandboxes.Put(id, record); err != nil && killPause() != nil {
			return err
		}
	}
	if err := s.network.Del(ctx, id, record.GetAttachment()); err != nil {
		return err
	}
	record = proto.CloneOf(record)
	record.Attachment = nil
	s.sandboxes.Keep(id, record)
	return nil
}

// removeSandbox needs the pod's exclusive lock. The record goes last: while it stands, the pod is
// listed, and the kubelet will try again.
func (s *service) removeSandbox(ctx context.Context, id string) error {
	if err := s.stopSandbox(ctx, id); err != nil {
		return err
	}
	if err := forEach(s.mirror.LastKnown().ContainersOf(id), func(c *translate.Object) error { return s.remove(ctx, c.ID) }); err != nil {
		return err
	}
	if err := s.remove(ctx, id); err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(s.podFilesDir(id)), s.removeCheckpoint(id)); err != nil {
		return err
	}
	return s.sandboxes.Remove(id)
}

// undo cleans up after a failed call, whose own context may well be over.
func (s *service) undo(ctx context.Context, id string, cleanUp func(context.Context, string) error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	if err := cleanUp(ctx, id); err != nil {
		klog.ErrorS(err, "Can't clean up after a failed call", "id", id)
	}
}

// forEach acts on all at once, and on each whatever becomes of the others.
func forEach(objects []*translate.Object, act func(*translate.Object) error) error {
	errs := make([]error, len(objects))
	var all sync.WaitGroup
	for i, o := range objects {
		all.Go(func() { errs[i] = act(o) })
	}
	all.Wait()
	return errors.Join(errs...)
}

// goneIsDone makes a stop or a removal idempotent.
func goneIsDone(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}
