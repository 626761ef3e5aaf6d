package setup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dockshim/dockshim/internal/host/records"
)

// Lines describes what Undo would take back.
func (j *Journal) Lines() (lines []string) {
	if j.record.GetStartedUnits() {
		lines = append(lines, "the start of "+socketUnit+" and "+serviceUnit+", now and at boot")
	}
	for _, path := range slices.Sorted(maps.Keys(j.record.GetEdited())) {
		lines = append(lines, fmt.Sprintf("setup's keys in %s: %s", path, strings.Join(slices.Sorted(maps.Keys(j.record.GetEdited()[path].GetKeys())), ", ")))
	}
	for _, path := range j.record.GetMade() {
		if exists(path) {
			lines = append(lines, "setup's "+path)
		}
	}
	if j.record.GetSwap() != nil {
		lines = append(lines, "the swap, so that cri-dockerd runs again")
	}
	if j.Found() && len(lines) == 0 {
		lines = append(lines, "setup's record in "+j.dir)
	}
	return lines
}

// MidSwap reports whether cri-dockerd is stopped, and the kubelet has not yet had dockshim.
func (j *Journal) MidSwap() bool {
	return j.record.GetSwap() != nil && !j.record.GetSwap().GetHandedOver()
}

// StartedDockshim reports whether StopDockshim will stop the daemon.
func (j *Journal) StartedDockshim() bool { return j.record.GetStartedUnits() }

// StopDockshim stops and disables the units, if setup started them.
func (j *Journal) StopDockshim(ctx context.Context, systemd *Systemd) error {
	if systemd == nil || !j.StartedDockshim() {
		return nil
	}
	return errors.Join(systemd.disable(ctx, serviceUnit, socketUnit), systemd.stop(ctx, socketUnit, serviceUnit))
}

// Undo takes back all else. Docker keeps the settings that it has loaded until it restarts, as a reload drops none.
// If it fails, it can be run again.
func (j *Journal) Undo(ctx context.Context, systemd *Systemd) (err error) {
	if !j.Found() {
		return nil
	}
	for path, file := range j.record.GetEdited() {
		err = errors.Join(err, revert(path, file))
	}
	// cri-dockerd must come back even if a file can't. The programs stay for the next try.
	swap := j.record.GetSwap()
	for _, block := range blocks(swap) {
		err = errors.Join(err, records.RemoveFile(block.path))
	}
	if systemd != nil && swap != nil {
		err = errors.Join(err, systemd.reload(ctx), systemd.startInstalled(ctx, swap.GetUnits()))
	}
	if err == nil {
		err = j.removeMade()
	}
	if err == nil && systemd != nil {
		err = systemd.reload(ctx)
	}
	if err != nil {
		return err
	}
	return j.remove()
}
