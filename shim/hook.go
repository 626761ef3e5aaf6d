package shim

import (
	"context"
	"errors"
	"path/filepath"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/stub"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
	"github.com/dockshim/dockshim/internal/host/node"
	pb "github.com/dockshim/dockshim/proto"
)

// installHook returns why new pods get pause containers whatever Docker can do, or nil.
func installHook(c Config) *pb.HookProof {
	// It is installed even if new pods won't use it, since running ones may.
	var err error
	if c.HookProgram != "" {
		err = wrapper.Install(c.HookProgram, filepath.Join(c.StateDir, "bin"))
	}
	switch {
	case c.PauseContainers != "":
		return &pb.HookProof{Problem: c.PauseContainers}
	case c.HookProgram == "":
		return &pb.HookProof{Problem: stub.Program + " is missing", Remedy: "install it in the same folder as dockshim, and restart dockshim"}
	case err != nil:
		return &pb.HookProof{Problem: "the runc wrapper cannot be set up: " + err.Error(), Remedy: "run dockshim as root, with /run writable"}
	}
	return nil
}

// Hook says whether new pods on the default runtime do without a pause container. It returns nil while that is unknown.
func (s *Shim) Hook(context.Context) *pb.HookProof {
	if n := s.parts.node(); n != nil {
		return s.parts.trials.Latest(n, "")
	}
	return nil
}

// untried is set until the node's features are known. The kubelet reads them only from a runtime that is
// ready, and starts no pod before. So after a boot it never refuses a pod a feature that is still on trial.
func (s *parts) untried() error {
	select {
	case <-s.trials.Known():
		return nil
	default:
		return errors.New("the first trial of Docker's runtimes has not ended")
	}
}

// handlers starts with the default one, which has no name.
func (s *parts) handlers(n *node.Node) []*runtimeapi.RuntimeHandler {
	return mapped(n.Handlers(), func(name string) *runtimeapi.RuntimeHandler {
		runtime, _ := n.Runtime("", name)
		features := &runtimeapi.RuntimeHandlerFeatures{RecursiveReadOnlyMounts: n.RecursiveReadOnly(runtime)}
		if proof := s.trials.Latest(n, name); proof.GetDockerRuntime() != "" {
			features.RecursiveReadOnlyMounts, features.UserNamespaces = proof.GetRecursiveReadOnly(), proof.GetUserNamespaces()
		}
		return &runtimeapi.RuntimeHandler{Name: name, Features: features}
	})
}
