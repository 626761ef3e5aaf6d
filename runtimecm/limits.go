package runtimecm

import (
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

// limitsDir ends with the boot, as the limits do.
const limitsDir = "/run/dockshim/memory-limits"

// memoryLimiter is a *cgroup.Host.
type memoryLimiter interface {
	MemoryLimit(cgroup string) (int64, error)
	SetMemoryLimit(ctx context.Context, cgroup, unit string, bytes int64) error
}

// limits sets memory limits, and records which are ours, so that no other is ever cleared.
type limits struct {
	cgroups memoryLimiter
	dir     string
}

// RestoreMemoryLimits undoes the limits that Managers have set. None may be running.
func RestoreMemoryLimits(ctx context.Context) error {
	cgroups, err := cgroup.Detect()
	if err != nil {
		return err
	}
	return limits{cgroups, limitsDir}.restore(ctx, "")
}

// set costs one read where all is well. It sets the limit even if it cannot record it.
func (l limits) set(ctx context.Context, path, unit string, bytes int64) error {
	have, err := l.cgroups.MemoryLimit(path)
	if err != nil || have == bytes {
		return err
	}
	id := url.PathEscape(path)
	record := records.Peek[*pb.MemoryLimitRecord](l.dir)[id]
	if !slices.Contains(record.GetOwnBytes(), have) {
		record = &pb.MemoryLimitRecord{Cgroup: path, PreviousBytes: have}
	}
	record.Unit, record.OwnBytes = unit, slices.Compact(append(record.OwnBytes, bytes))
	store, err := records.Open[*pb.MemoryLimitRecord](l.dir)
	if err == nil {
		err = store.SaveLazily(id, record)
	}
	return errors.Join(err, l.cgroups.SetMemoryLimit(ctx, path, unit, bytes))
}

// restore gives each cgroup but one the limit that it had before ours, unless someone has set another since.
func (l limits) restore(ctx context.Context, spared string) (errs error) {
	for id, record := range records.Peek[*pb.MemoryLimitRecord](l.dir) {
		have, err := l.cgroups.MemoryLimit(record.GetCgroup())
		// A stopped unit has no cgroup, and gets our limit again when it starts.
		if err != nil || record.GetCgroup() == spared {
			continue
		}
		if slices.Contains(record.GetOwnBytes(), have) {
			err = l.cgroups.SetMemoryLimit(ctx, record.GetCgroup(), record.GetUnit(), record.GetPreviousBytes())
		}
		if err == nil {
			err = os.Remove(filepath.Join(l.dir, id))
		}
		errs = errors.Join(errs, err)
	}
	return errs
}
