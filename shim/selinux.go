package shim

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/dockshim/dockshim/internal/host/records"
	"github.com/dockshim/dockshim/internal/host/seclabel"
)

// kubeletLogs is the kubelet's default. If a kubelet that the policy doesn't confine makes it, monitors can't write there.
const kubeletLogs = "/var/log/pods"

// labelForDocker gives our files the SELinux labels of Docker's. With containerd's label on the shim binary,
// monitors and holders run as its own shims do.
func (s *Shim) labelForDocker(ctx context.Context) error {
	if !seclabel.Enabled() || s.config.OnlyRemoves {
		return nil
	}
	n := s.node()
	err := errors.Join(
		seclabel.CopyToTree(n.RootDir, s.config.StateDir),
		seclabel.CopyToTree(filepath.Dir(n.ContainerdSocket()), records.RunDir),
		seclabel.Restore(kubeletLogs),
	)
	if s.program == "" {
		return err
	}
	containerd, programErr := n.ContainerdProgram(ctx)
	if programErr == nil {
		programErr = seclabel.Copy(containerd, s.program)
	}
	return errors.Join(err, programErr)
}
