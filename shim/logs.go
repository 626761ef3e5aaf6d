package shim

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/logs"
	"github.com/dockshim/dockshim/internal/translate"
)

// logPatience is how long an exit is held back for its log. The copy goes on after that.
const logPatience = 1500 * time.Millisecond

// ReopenContainerLog starts a new file after the kubelet has renamed the old one.
func (s *service) ReopenContainerLog(ctx context.Context, r *runtimeapi.ReopenContainerLogRequest) (*runtimeapi.ReopenContainerLogResponse, error) {
	c, err := s.findRunning(r.GetContainerId())
	if err != nil {
		return nil, err
	}
	if c.Adopted {
		// A new link to the same file would have the kubelet compress all of it every ten seconds.
		return nil, fmt.Errorf("container %s is from cri-dockerd, and only Docker can rotate its log: %w", c.ID, errdefs.ErrFailedPrecondition)
	}
	return &runtimeapi.ReopenContainerLogResponse{}, s.logs.Reopen(ctx, c.ID)
}

// followLog makes sure that the log file exists, and is being written.
func (s *service) followLog(c *translate.Object) error {
	if c.Adopted {
		return linkLegacyLog(c)
	}
	return s.logs.Follow(s.logJob(c))
}

// finishLog comes before an exit is reported: the kubelet stops reading when it sees the exit.
func (s *service) finishLog(c *translate.Object) error {
	if c.Adopted {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), logPatience)
	defer cancel()
	return s.logs.Finish(ctx, s.logJob(c))
}

func (s *service) logJob(c *translate.Object) logs.Job {
	return logs.Job{
		ID:        c.ID,
		SourceDir: filepath.Join(s.engine.Daemon().RootDir, "containers", c.ID, "local-logs"),
		Path:      c.Container.GetLogPath(),
	}
}
