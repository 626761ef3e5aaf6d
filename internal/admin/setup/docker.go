package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"syscall"
	"time"

	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/host/node"
	"github.com/dockshim/dockshim/internal/host/proc"
	pb "github.com/dockshim/dockshim/proto"
	"github.com/dockshim/dockshim/runtimecm"
)

const (
	liveRestoreKey = "live-restore"
	runtimeKey     = "runtimes." + wrapper.NamedRuntime
	reloadTimeout  = time.Minute
)

// planDocker changes only what a reload applies, so no container restarts. It sets no key that dockerd has as a flag,
// since dockerd would then refuse to start.
func (p *Plan) planDocker(ctx context.Context) error {
	pid, err := runtimecm.FindDockerd(ctx, p.options.Engine.Endpoint())
	if err != nil {
		return fmt.Errorf("dockerd must run on this machine: %w", err)
	}
	args, values := proc.ArgsOf(pid), map[string]string{}
	switch {
	case args.Has(liveRestoreKey) && p.docker.LiveRestore:
	case args.Has(liveRestoreKey):
		p.notes = append(p.notes, "live-restore stays off, as dockerd's command line says so")
	case p.docker.Swarm:
		p.notes = append(p.notes, "live-restore stays off, as Docker refuses it in a swarm")
	default:
		values[liveRestoreKey] = "true"
	}
	switch {
	case p.docker.FindsShims || p.options.Daemon.NoMonitor != "":
	case !args.Has("add-runtime"):
		values[runtimeKey] = `{"path":"` + wrapper.Path + `"}`
	case !hasWrapper(p.docker):
		p.notes = append(p.notes, "pods get no monitor until dockerd, whose runtimes are flags, has --add-runtime="+wrapper.NamedRuntime+"="+wrapper.Path)
	}
	path := cmp.Or(args.Flag("config-file"), docker.ConfigFile)
	if !filepath.IsAbs(path) {
		return fmt.Errorf("dockerd's --config-file is %q: give it an absolute path", path)
	}
	wantsRestore, wantsWrapper := values[liveRestoreKey] != "", values[runtimeKey] != ""
	applied := func(d *docker.Daemon) bool {
		return (d.LiveRestore || !wantsRestore) && (hasWrapper(d) || !wantsWrapper)
	}
	if err := p.planEdit(path, pb.EditedFile_JSON, values); err != nil || applied(p.docker) {
		return err
	}
	// A reload also applies whatever else has changed in the file.
	p.steps = append(p.steps, step{title: "Reload Docker, which restarts no container", foreign: true, do: func(ctx context.Context) error {
		return p.reloadDocker(ctx, path, applied)
	}})
	return nil
}

func hasWrapper(d *docker.Daemon) bool {
	return (&node.Node{Daemon: d}).IsWrapper(wrapper.NamedRuntime)
}

// reloadDocker takes our edit back if Docker refuses the file, as it would refuse to start on it too.
func (p *Plan) reloadDocker(ctx context.Context, path string, applied func(*docker.Daemon) bool) error {
	pid, err := runtimecm.FindDockerd(ctx, p.options.Engine.Endpoint())
	if err != nil {
		return err
	} else if err := syscall.Kill(pid, syscall.SIGHUP); err != nil {
		return err
	}
	err = retry(ctx, reloadTimeout, func() error {
		daemon, err := p.options.Engine.Connect(ctx)
		if err == nil && !applied(daemon) {
			return fmt.Errorf("dockerd has not taken up %s: its log says why, as in journalctl -u docker", path)
		}
		return err
	})
	if file := p.journal.record.GetEdited()[path]; err != nil && file != nil {
		if revertErr := revert(path, file); revertErr != nil {
			return errors.Join(err, revertErr)
		}
		return errors.Join(err, p.journal.update(func(r *pb.SetupRecord) { delete(r.Edited, path) }))
	}
	return err
}

// isNeeded reports whether the operator has come to rely on a key of ours. Docker won't start without its default runtime.
func isNeeded(doc document, key string) bool {
	return key == runtimeKey && unquoted(doc.get("default-runtime")) == wrapper.NamedRuntime
}
