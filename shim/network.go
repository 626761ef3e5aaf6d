package shim

import (
	"context"
	"fmt"

	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/host/network"
	pb "github.com/dockshim/dockshim/proto"
)

func (s *Shim) openNetwork() error {
	c := s.config
	handlerDirs, err := network.ParseHandlerDirs(c.RuntimeCNIConfDirs)
	if err != nil {
		return fmt.Errorf("--runtime-cni-conf-dirs: %w", err)
	}
	s.network, err = network.Open(network.Options{
		ConfDir: c.CNIConfDir, HandlerDirs: handlerDirs, BinDirs: c.CNIBinDirs, CacheDir: c.CNICacheDir, PodCIDR: c.PodCIDR, Observe: c.ObserveCNI,
		Docker: s.engine, PodForwarding: c.PodForwarding, Attachments: s.attachments,
	}, c.StateDir)
	return err
}

func (s *Shim) attachments() []*pb.Attachment {
	return mapped(s.pods.All(), func(p *pod.Pod) *pb.Attachment { return p.Record.GetAttachment() })
}

// collectAddresses frees the addresses of our pods that are gone.
func (s *Shim) collectAddresses(ctx context.Context) error {
	podIDs := func() []string { return mapped(s.pods.All(), func(p *pod.Pod) string { return p.ID }) }
	for calls.Sleep(ctx, upkeepInterval) {
		if s.mirror.Outage() != nil { // Only a whole snapshot can tell that a pod is gone.
			continue
		}
		s.network.Flush()
		if err := s.network.CollectGarbage(ctx, podIDs); err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "The network's upkeep failed")
		}
	}
	return nil
}
