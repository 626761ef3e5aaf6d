package shim

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/mirror"
	"github.com/dockshim/dockshim/internal/network"
	"github.com/dockshim/dockshim/internal/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// A sandbox that has run but has no readable record is cri-dockerd's, or one whose record was
// damaged. It is given a record from what others kept, and is an ordinary sandbox from then on.

// adopt runs before the sandbox is first listed: the kubelet replaces a pod that it sees without
// its address, however briefly.
func (s *service) adopt(pause *translate.Object) error {
	if pause.NeverStarted() || pause.Unconfirmed || s.sandboxes.Get(pause.ID) != nil || errdefs.IsFailedPrecondition(s.sandboxes.Problems()[pause.ID]) {
		return nil
	}
	record := &pb.SandboxRecord{Sandbox: pause.Sandbox}
	setUp := &pb.SetUp{PauseStartedAt: pause.StartedAt}
	var err error
	if translate.HostNetwork(pause.Sandbox) {
		record.SetUp = setUp
	} else if record.Attachment = s.recoverAttachment(pause.ID, pause.Sandbox); record.Attachment != nil && pause.Running() {
		if setUp.Ips, err = network.Resume(pause.ID, pause.Pid); err == nil {
			record.SetUp = setUp
		}
	}
	return errors.Join(err, s.keepAdopted(pause.ID, record))
}

// adoptOrphans lists the sandboxes that left only a checkpoint or a damaged record, so that the
// kubelet has their addresses freed.
func (s *service) adoptOrphans(snapshot *mirror.Snapshot) {
	problems := s.sandboxes.Problems()
	ids := slices.Collect(maps.Keys(problems))
	checkpoints, _ := os.ReadDir(s.checkpointPath("")) // Most nodes have no such folder.
	for _, file := range checkpoints {
		ids = append(ids, file.Name())
	}
	for _, id := range ids {
		if _, known := s.podIn(snapshot, id); known || !translate.IsID(id) || errdefs.IsFailedPrecondition(problems[id]) {
			continue
		}
		metadata := &runtimeapi.PodSandboxMetadata{Name: "unknown", Namespace: "unknown", Uid: id}
		record := &pb.SandboxRecord{Sandbox: &pb.Sandbox{Metadata: metadata, CreatedAt: time.Now().UnixNano()}}
		checkpoint := s.readCheckpoint(id)
		if checkpoint != nil {
			metadata.Name, metadata.Namespace = checkpoint.Name, checkpoint.Namespace
		}
		if checkpoint == nil || !checkpoint.HostNetwork {
			record.Attachment = s.recoverAttachment(id, record.GetSandbox())
		}
		if err := s.keepAdopted(id, record); err != nil {
			klog.ErrorS(err, "Can't store an adopted sandbox", "id", id)
		}
	}
}

// keepAdopted serves the record even if it can't be stored: it can be rebuilt the same way again.
func (s *service) keepAdopted(id string, record *pb.SandboxRecord) error {
	klog.InfoS("Adopting a sandbox", "id", id, "pod", record.GetSandbox().GetMetadata().GetName(),
		"ips", record.GetSetUp().GetIps())
	s.sandboxes.Keep(id, record)
	return nil
}

// recoverAttachment prefers the config that ADD used, and makes do with today's.
func (s *service) recoverAttachment(id string, sandbox *pb.Sandbox) *pb.Attachment {
	if cached := s.network.Cached(id); cached != nil {
		return cached
	}
	config := &runtimeapi.PodSandboxConfig{Metadata: sandbox.GetMetadata()}
	if checkpoint := s.readCheckpoint(id); checkpoint != nil {
		config.PortMappings = checkpoint.Ports
	}
	attachment, err := s.network.Plan(config, s.podCIDRs())
	if err != nil {
		klog.ErrorS(err, "Can't tell how to free an adopted sandbox's address", "id", id)
	}
	return attachment
}

func (s *service) checkpointPath(id string) string {
	return filepath.Join(s.config.CRIDockerdDir, "sandbox", id)
}

// readCheckpoint returns nil when there is no readable one.
func (s *service) readCheckpoint(id string) *translate.Checkpoint {
	data, err := os.ReadFile(s.checkpointPath(id))
	if err != nil {
		return nil
	}
	checkpoint, err := translate.ParseCheckpoint(data)
	if err != nil {
		klog.ErrorS(err, "Can't read cri-dockerd's checkpoint", "path", s.checkpointPath(id))
	}
	return checkpoint
}

func (s *service) removeCheckpoint(id string) error {
	if _, err := os.Lstat(s.checkpointPath(id)); err != nil {
		return nil
	}
	return os.Remove(s.checkpointPath(id))
}

// linkLegacyLog does for an adopted container what cri-dockerd does after a start.
func linkLegacyLog(c *translate.Object) error {
	link := c.Container.GetLogPath()
	if !filepath.IsAbs(link) || c.JSONLogPath == "" {
		return nil
	}
	if err := os.Symlink(c.JSONLogPath, link); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("link the log: %w", err)
	}
	return nil
}

// unlinkLegacyLog removes a link that has lost its file, and nothing else that may be at its path.
func unlinkLegacyLog(c *translate.Object) error {
	link := c.Container.GetLogPath()
	if target, _ := os.Readlink(link); !c.Adopted || !strings.Contains(target, c.ID) {
		return nil
	}
	return os.Remove(link)
}
