// Package takeover holds all that dockshim knows of cri-dockerd: its names and labels, its checkpoints and its log links.
//
// A sandbox that has run but has no readable record is cri-dockerd's, or one of ours whose record was damaged.
// It is given a record from what others kept, and is an ordinary sandbox from then on. What can't be found
// out yet is tried again, and never costs the pod a restart.
package takeover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/core/pod"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/network"
	pb "github.com/dockshim/dockshim/proto"
)

const (
	// loopbackNetwork is a second network that cri-dockerd adds to every pod.
	loopbackNetwork = "cni-loopback"
	retryTimeout    = 2 * time.Second
)

// Importer gives records to the sandboxes that lack them.
type Importer struct {
	dir     string // cri-dockerd's root folder.
	pods    *pod.Store
	network *network.Network
}

// NewImporter takes cri-dockerd's root folder, which need not exist.
func NewImporter(dir string, pods *pod.Store, network *network.Network) Importer {
	return Importer{dir, pods, network}
}

// Observed is for when a pod's holder was first seen, or has changed. It runs before the pod is first listed:
// the kubelet replaces a pod that it sees without its address, however briefly.
func (i Importer) Observed(id string) {
	if p := i.pods.Get(id); p != nil && p.Unimported() && !p.Holder.Unconfirmed {
		i.try(p)
	}
}

// Complete tries again to import a pod, if need be, and returns it as it then stands. It fails while
// the pod's address is unknown.
func (i Importer) Complete(ctx context.Context, p *pod.Pod) (*pod.Pod, error) {
	if !incomplete(p) {
		return p, nil
	}
	now, unlock, err := i.pods.Lock(ctx, p.ID, calls.Exclusive)
	if err == nil {
		defer unlock()
		if incomplete(now) {
			i.try(now)
		}
		p = cmp.Or(i.pods.Get(p.ID), now)
	}
	switch {
	case p.Record != nil:
		return p, nil
	case err == nil && p.Unimported():
		return p, fmt.Errorf("sandbox %s has not been imported yet: %w", p.ID, errdefs.ErrUnavailable)
	}
	return p, err
}

// Retry tries again on each pod that needs it. It waits only briefly for one that is busy or stuck.
func (i Importer) Retry(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, retryTimeout)
	defer cancel()
	_ = calls.ForEach(slices.DeleteFunc(i.pods.All(), func(p *pod.Pod) bool { return !incomplete(p) }), func(p *pod.Pod) error {
		_, err := i.Complete(ctx, p)
		return err // try has logged the cause.
	})
}

func incomplete(p *pod.Pod) bool { return p.Unimported() || p.Record.GetIncomplete() }

// ImportOrphans lists the sandboxes that left only a checkpoint or a damaged record, so that the kubelet
// has their addresses freed. Call it once every holder has been observed, with the ids of those whose records are damaged.
func (i Importer) ImportOrphans(damagedHolders []string) {
	ids := slices.AppendSeq(damagedHolders, maps.Keys(i.pods.Damaged()))
	checkpoints, _ := os.ReadDir(i.checkpointPath("")) // Most nodes have no such folder.
	for _, file := range checkpoints {
		ids = append(ids, file.Name())
	}
	for _, id := range ids {
		if i.pods.Get(id) != nil || !translate.IsID(id) {
			continue
		}
		checkpoint := i.readCheckpoint(id)
		metadata := &runtimeapi.PodSandboxMetadata{Name: cmp.Or(checkpoint.Name, "unknown"), Namespace: cmp.Or(checkpoint.Namespace, "unknown"), Uid: id}
		sandbox := &pb.Sandbox{Metadata: metadata, CreatedAt: time.Now().UnixNano()}
		if checkpoint.Data.HostNetwork {
			sandbox.Namespaces = &runtimeapi.NamespaceOption{Network: runtimeapi.NamespaceMode_NODE}
		}
		i.try(&pod.Pod{ID: id, Sandbox: sandbox})
	}
}

// try records all that can be found out about a pod now.
func (i Importer) try(p *pod.Pod) {
	found := proto.CloneOf(cmp.Or(p.Record, &pb.SandboxRecord{Sandbox: p.Sandbox, Placement: p.Placement}))
	onHost := translate.HostNetwork(p.Sandbox)
	var attachErr, resumeErr error
	if !onHost && found.Attachment == nil {
		found.Attachment, attachErr = i.attachment(p)
	}
	// A holder process may have been cut short in its set-up, and nothing but the record could tell.
	if p.Holder.Running() && !p.HasProcess() {
		setUp := &pb.SetUp{PauseStartedAt: p.Holder.StartedAt}
		if !onHost {
			setUp.Ips, resumeErr = network.Resume(p.ID, p.Holder.Pid)
		}
		if onHost || len(setUp.Ips) > 0 {
			found.SetUp = setUp
		} else if p.Record == nil && !errors.Is(resumeErr, network.ErrNoAddress) {
			klog.ErrorS(resumeErr, "Cannot read a sandbox's address yet", "id", p.ID)
			return
		}
	}
	err := errors.Join(attachErr, resumeErr)
	found.Incomplete = err != nil
	if proto.Equal(found, p.Record) {
		return
	}
	klog.InfoS("Adopting a sandbox", "id", p.ID, "pod", p.Sandbox.GetMetadata().GetName(), "ips", found.GetSetUp().GetIps(), "toRetry", err)
	i.pods.Amend(p.ID, func(record *pb.SandboxRecord) {
		proto.Reset(record)
		proto.Merge(record, found)
	})
}

// attachment prefers the config that ADD used, and makes do with today's.
func (i Importer) attachment(p *pod.Pod) (*pb.Attachment, error) {
	if cached := i.network.Cached(p.ID, loopbackNetwork); cached != nil {
		return cached, nil
	}
	return i.network.Plan(&runtimeapi.PodSandboxConfig{Metadata: p.Sandbox.GetMetadata(), PortMappings: i.readCheckpoint(p.ID).ports()}, p.Sandbox.GetRuntimeHandler())
}

// Forget removes what cri-dockerd kept for a sandbox that is gone.
func (i Importer) Forget(id string) error {
	i.network.Uncache(id, loopbackNetwork) // That plugin's work ends with the namespace.
	if _, err := os.Lstat(i.checkpointPath(id)); err != nil {
		return nil
	}
	return os.Remove(i.checkpointPath(id))
}
