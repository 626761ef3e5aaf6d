//go:build linux

package main

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/dockshim/dockshim/internal/agent/control"
	"github.com/dockshim/dockshim/internal/agent/holder"
	"github.com/dockshim/dockshim/internal/agent/monitor"
	"github.com/dockshim/dockshim/internal/agent/stub"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
)

// trialLifetime ends a trial's container that dockshim was killed before removing.
const trialLifetime = 5 * time.Minute

// The thread that changes its namespaces must be the one that execs. Only a lock taken in init keeps main on the first thread.
func init() { runtime.LockOSThread() }

func main() {
	var err error
	switch name, args := filepath.Base(os.Args[0]), os.Args[1:]; {
	case name == holder.Name:
		err = holder.Hold()
	case name == control.Name && len(args) == 2:
		err = monitor.Run(control.Home(args[0]), args[1])
	case name == filepath.Base(wrapper.Path):
		err = wrapper.Wrap(control.NodeHome, args)
	case len(args) == 1 && args[0] == wrapper.TrialArg:
		time.Sleep(trialLifetime)
	case len(args) > 0:
		err = answerContainerd(control.NodeHome, args)
	default:
		err = errors.New(stub.Program + " is a part of dockshim, which has containerd run it. It is not for use by hand")
	}
	if err != nil {
		_, _ = os.Stderr.WriteString(err.Error() + "\n")
		os.Exit(2)
	}
}

// answerContainerd is the role of a shim's program. containerd runs it in a container's bundle, which is named by the id.
func answerContainerd(home control.Home, args []string) (err error) {
	bundle, _ := os.Getwd()
	folder := home.Containers().Folder(filepath.Base(bundle))
	edits, _ := folder.Load()
	var reply []byte
	switch verb, monitored := args[len(args)-1], edits != nil && edits.Monitor != nil; {
	case monitored && verb == "start":
		reply, err = monitor.Start(home, folder, edits, bundle)
	case monitored && verb == "delete":
		reply, err = monitor.Delete(home, folder)
	default:
		return wrapper.BecomeRealShim(folder, bundle, args)
	}
	if err == nil {
		_, err = os.Stdout.Write(reply)
	}
	return err
}
