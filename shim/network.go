package shim

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/host/network"
	pb "github.com/dockshim/dockshim/proto"
)

func (s *Shim) openNetwork() (err error) {
	c := s.config
	s.network, err = network.Open(network.Options{
		ConfDir: c.CNIConfDir, BinDirs: c.CNIBinDirs, CacheDir: c.CNICacheDir, PodCIDR: c.PodCIDR, Observe: c.ObserveCNI,
		Docker: s.engine, PodForwarding: c.PodForwarding, Attachments: s.attachments,
	}, c.StateDir)
	return err
}

func (s *Shim) attachments() []*pb.Attachment {
	return mapped(s.pods.All(), func(p *pod.Pod) *pb.Attachment { return p.Record.GetAttachment() })
}

// keepNetwork does the network's upkeep until ctx ends.
func (s *Shim) keepNetwork(ctx context.Context) error {
	var loops errgroup.Group
	loops.Go(func() error { return s.network.KeepFirewall(ctx) })
	loops.Go(func() error { return s.collectAddresses(ctx) })
	return loops.Wait()
}

// collectAddresses frees the addresses of our pods that are gone.
func (s *Shim) collectAddresses(ctx context.Context) error {
	ticks := time.NewTicker(upkeepInterval)
	defer ticks.Stop()
	podIDs := func() []string { return mapped(s.pods.All(), func(p *pod.Pod) string { return p.ID }) }
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks.C:
		}
		if s.mirror.Outage() != nil { // Only a whole snapshot can tell that a pod is gone.
			continue
		}
		s.network.Flush()
		if err := s.network.CollectGarbage(ctx, podIDs); err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "The network's upkeep failed")
		}
	}
}
