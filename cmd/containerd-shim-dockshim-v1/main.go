//go:build linux

package main

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/dockshim/dockshim/internal/agent/holder"
	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/agent/stub"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
)

// trialLifetime ends a trial's container that dockshim was killed before removing.
const trialLifetime = 5 * time.Minute

// The thread that changes its namespaces must be the one that execs. Only a lock taken in init keeps main on the first thread.
func init() { runtime.LockOSThread() }

func main() {
	stub.Main()
	var err error
	switch name, args := filepath.Base(os.Args[0]), os.Args[1:]; {
	case name == holder.Name:
		err = holder.Hold()
	case name == filepath.Base(wrapper.Path):
		err = wrapper.Wrap(oci.NodeStore, args)
	case name == wrapper.RunnerName:
		var code int
		if code, err = wrapper.RunCommand(oci.NodeStore); err == nil {
			os.Exit(code)
		}
	case name == wrapper.TrialName:
		time.Sleep(trialLifetime)
	case len(args) > 0:
		err = wrapper.Front(oci.NodeStore, args)
	default:
		err = errors.New(stub.Program + " is a part of dockshim, which has containerd run it. It is not for use by hand")
	}
	if err != nil {
		_, _ = os.Stderr.WriteString(err.Error() + "\n")
		os.Exit(2)
	}
}
