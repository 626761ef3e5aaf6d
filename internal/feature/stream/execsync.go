package stream

import (
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/container"
)

// ExecSync runs a command to its end. If its time runs out or the caller gives
// up, the command is killed with all that it started.
func (s *Server) ExecSync(ctx context.Context, r *runtimeapi.ExecSyncRequest) (reply *runtimeapi.ExecSyncResponse, err error) {
	target, err := s.commandTarget(r.GetContainerId(), r.GetCmd())
	if err != nil {
		return nil, err
	}
	if r.Timeout > 0 {
		timeout := time.Duration(min(r.Timeout, math.MaxInt32)) * time.Second
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("command timed out after %v: %w", timeout, context.DeadlineExceeded))
		defer cancel()
	}
	marker := markerName + "=" + rand.Text()
	reply, err = target.ExecSync(ctx, container.Command{
		Args: r.GetCmd(), Env: []string{marker},
		Abort: func(awaitPid func() int) { s.abort(target, marker, awaitPid) },
	})
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return reply, err
}
