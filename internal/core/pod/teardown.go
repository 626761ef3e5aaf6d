package pod

import (
	"context"
	"errors"
	"os"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/dockshim/dockshim/internal/calls"
	pb "github.com/dockshim/dockshim/proto"
)

// Containers are what runs in pods, and must go before them.
type Containers interface {
	AnyIn(podID string) bool
	KillAllIn(ctx context.Context, podID string) error
	RemoveAllIn(ctx context.Context, podID string) error
}

// Stop kills a pod's containers and frees its address.
func (s *Store) Stop(ctx context.Context, prefix string, containers Containers) error {
	p, unlock, err := s.Lock(ctx, prefix, calls.Exclusive)
	if err != nil {
		return err
	}
	defer unlock()
	return s.stop(ctx, p.ID, containers)
}

// Remove stops a pod if need be, and removes all trace of it but its log files.
func (s *Store) Remove(ctx context.Context, prefix string, containers Containers) error {
	p, unlock, err := s.Lock(ctx, prefix, calls.Exclusive)
	if err != nil {
		return err
	}
	defer unlock()
	return s.remove(ctx, p.ID, containers)
}

func (s *Store) stop(ctx context.Context, id string, containers Containers) error {
	if err := containers.KillAllIn(ctx, id); err != nil {
		return err
	}
	s.plugins.PodStopping(ctx, s.GetOrBare(id))
	// The namespace is pinned, so the network need not wait for the holder to end.
	stopHolder := sync.OnceValue(func() error { return s.holders.Stop(ctx, s.GetOrBare(id)) })
	go func() { _ = stopHolder() }()
	if s.records.Get(id) == nil {
		_ = stopHolder() // A pod that could not be imported while it ran is imported when it ends.
	}
	networkErr := s.detach(ctx, id, stopHolder)
	return errors.Join(stopHolder(), networkErr)
}

// detach first withdraws the address, durably, so that it is never reported once another pod can have it.
// It needs no room on the disk, since evicting pods is how a node makes room.
func (s *Store) detach(ctx context.Context, id string, stopHolder func() error) error {
	record := s.records.Get(id)
	if record.GetAttachment() == nil {
		return nil
	}
	if record.GetSetUp() != nil {
		record = proto.CloneOf(record)
		record.SetUp, record.Incomplete = nil, false
		// If the record can't be saved, end the holder: the sandbox is then NOTREADY and reports no address.
		if err := s.save(id, record); err != nil {
			if stopErr := stopHolder(); stopErr != nil {
				return err
			}
		}
	}
	if err := s.network.Del(ctx, id, record.GetAttachment()); err != nil {
		return err
	}
	s.Amend(id, func(record *pb.SandboxRecord) { record.SetUp, record.Attachment, record.Incomplete = nil, nil, false })
	return nil
}

// remove takes the record last: while that stands, the pod is listed, and the kubelet will try again.
func (s *Store) remove(ctx context.Context, id string, containers Containers) error {
	if err := s.stop(ctx, id, containers); err != nil {
		return err
	}
	if err := containers.RemoveAllIn(ctx, id); err != nil {
		return err
	}
	p := s.GetOrBare(id)
	s.plugins.PodRemoved(ctx, p)
	if err := s.holders.Remove(ctx, p); err != nil {
		return err
	}
	if err := os.RemoveAll(s.filesDir(id)); err != nil {
		return err
	}
	return s.change(id, func() error { return s.records.Remove(id) })
}
