package setup

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/dockshim/dockshim/internal/agent/stub"
	"github.com/dockshim/dockshim/internal/host/shimbinary"
	"github.com/dockshim/dockshim/packaging"
)

// prefix is that of the tarball and of make install, so that any of the three can upgrade another.
const prefix = "/usr/local"

// planPrograms installs the file that is running, unless a package or an installer has.
func (p *Plan) planPrograms(ctx context.Context) error {
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	p.program = filepath.Join(prefix, "bin", "dockshim")
	if installed, err := p.installedProgram(ctx); err != nil {
		return err
	} else if installed != "" && installed != p.program {
		if !(ownFile{path: installed, content: self}).isInPlace() {
			return fmt.Errorf("another dockshim is installed as %s: upgrade that in the way that it was installed, and run %[1]s setup", installed)
		}
		p.program = installed
		return nil
	}
	shim, err := shimbinary.Load()
	if err != nil {
		return fmt.Errorf("%w: %s", err, shimbinary.MissingRemedy)
	}
	files := []ownFile{{p.program, self, 0o755}, {filepath.Join(prefix, "bin", stub.Program), shim, 0o755}}
	if p.systemd != nil {
		for _, unit := range packaging.SystemdFiles(prefix) {
			files = append(files, ownFile{unit.Path, unit.Content, 0o644})
		}
	}
	p.planFiles("Install dockshim", files...)
	return nil
}

// installedProgram returns the dockshim that a service runs, or "".
func (p *Plan) installedProgram(ctx context.Context) (string, error) {
	if p.standsIn() {
		return p.options.CRIDockerd.program, nil
	} else if p.systemd == nil {
		return "", nil
	}
	unit, err := p.systemd.describe(ctx, serviceUnit)
	if len(unit.command) == 0 {
		return "", err
	}
	return unit.command[0], nil
}
