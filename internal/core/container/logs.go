package container

import (
	"context"
	"path/filepath"
	"time"

	"github.com/dockshim/dockshim/internal/docker/logcopy"
	"github.com/dockshim/dockshim/internal/docker/translate"
	"github.com/dockshim/dockshim/internal/host/node"
)

// logTimeout is how long an exit is held back for its log. The copy goes on after that.
const logTimeout = 1500 * time.Millisecond

// Logs keeps a file at each container's log path.
type Logs interface {
	// Follow makes sure that the file exists, before a start.
	Follow(c *translate.Object) error
	// Settle is as Store.Settle.
	Settle(before, after *translate.Object) error
	// Reopen starts a new file after the kubelet has renamed the old one.
	Reopen(ctx context.Context, c *translate.Object) error
}

// CopiedLogs are the Logs that are copied from Docker's files.
type CopiedLogs struct {
	Copier *logcopy.Copier
	Node   func() *node.Node
}

// Follow implements Logs.
func (l CopiedLogs) Follow(c *translate.Object) error { return l.Copier.Follow(l.job(c)) }

// Settle finishes a log before the exit is reported: the kubelet stops reading when it sees the exit.
func (l CopiedLogs) Settle(before, after *translate.Object) error {
	switch {
	case after == nil:
		l.Copier.Forget(before.ID)
	case after.Running():
		return l.Follow(after)
	case after.Exited():
		ctx, cancel := context.WithTimeout(context.Background(), logTimeout)
		defer cancel()
		return l.Copier.Finish(ctx, l.job(after))
	}
	return nil
}

// Reopen implements Logs.
func (l CopiedLogs) Reopen(ctx context.Context, c *translate.Object) error {
	return l.Copier.Reopen(ctx, c.ID)
}

func (l CopiedLogs) job(c *translate.Object) logcopy.Job {
	return logcopy.Job{ID: c.ID, SourceDir: filepath.Join(l.Node().RootDir, "containers", c.ID, "local-logs"), Path: c.Container.GetLogPath()}
}
