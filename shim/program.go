package shim

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/host/shimbinary"
	pb "github.com/dockshim/dockshim/proto"
)

// installProgram sets up the shim binary, even if new pods won't use it, since running ones may.
// It returns why new pods get no monitor whatever Docker can do, or nil.
func (s *Shim) installProgram() *pb.TrialResult {
	if s.config.OnlyRemoves {
		return &pb.TrialResult{Problem: "pods are only being removed"}
	}
	var err error
	if s.program, err = shimbinary.Keep(filepath.Join(s.config.StateDir, "bin")); err == nil {
		err = wrapper.Install(s.program)
	}
	switch {
	case s.config.NoMonitor != "":
		return &pb.TrialResult{Problem: s.config.NoMonitor}
	case errors.Is(err, shimbinary.ErrMissing):
		return &pb.TrialResult{Problem: err.Error(), Remedy: shimbinary.MissingRemedy}
	case err != nil:
		return &pb.TrialResult{Problem: "the shim binary cannot be set up: " + err.Error(), Remedy: "run dockshim as root, with /run and its state folder writable"}
	}
	return nil
}

// publishProgram puts the shim binary in the folder that containerd searches first. containerd remembers where it
// found a shim, and this path is the same however dockshim was installed.
func (s *Shim) publishProgram(ctx context.Context) (err error) {
	if n := s.node(); s.program != "" && n.FindsShims {
		var dir string
		dir, err = n.ShimDir(ctx)
		if dir != "" {
			err = shimbinary.Publish(s.program, dir)
		}
	}
	s.unpublished.Store(err != nil)
	return err
}

// taskStub is the program that containerd runs for cAdvisor's tasks. dockshim can stand in for the shim binary there.
func (s *Shim) taskStub() (string, error) {
	switch {
	case !s.config.CAdvisorRecords:
		return "", nil
	case s.program == "":
		return os.Executable()
	}
	return s.program, nil
}
