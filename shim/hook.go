package shim

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/hook"
	"github.com/dockshim/dockshim/internal/node"
	"github.com/dockshim/dockshim/internal/stub"
	pb "github.com/dockshim/dockshim/proto"
)

// installHook returns why new pods get pause containers whatever Docker can do, or nil.
func installHook(c Config) *pb.HookProof {
	// It is installed even if new pods won't use it, since running ones may.
	var err error
	if c.HookProgram != "" {
		err = hook.Install(c.HookProgram, filepath.Join(c.StateDir, "bin"))
	}
	switch {
	case c.PauseContainers != "":
		return &pb.HookProof{Problem: c.PauseContainers}
	case c.HookProgram == "":
		return &pb.HookProof{Problem: stub.Program + " is missing", Remedy: "install it in the same folder as dockshim, and restart dockshim"}
	case err != nil:
		return &pb.HookProof{Problem: "the hook cannot be set up: " + err.Error(), Remedy: "run dockshim as root, with /run writable"}
	}
	return nil
}

// Hook says whether new pods on the default runtime do without a pause container. It returns nil while that is unknown.
func (s *Shim) Hook(ctx context.Context) *pb.HookProof {
	if n := s.parts.node(); n != nil {
		return s.parts.proofOf(ctx, n.DefaultRuntime)
	}
	return nil
}

// proofOf starts no trial until the holders of an earlier dockshim have been found.
func (s *parts) proofOf(ctx context.Context, runtime string) *pb.HookProof {
	if !s.resumed.Load() {
		return nil
	}
	return s.prover.Latest(ctx, runtime)
}

// handlers starts with the default one, which has no name.
func (s *parts) handlers(ctx context.Context, n *node.Node) []*runtimeapi.RuntimeHandler {
	names := slices.AppendSeq([]string{"", node.DockerHandler}, maps.Keys(n.Runtimes))
	slices.Sort(names)
	return mapped(slices.DeleteFunc(slices.Compact(names), n.IsHook), func(name string) *runtimeapi.RuntimeHandler {
		runtime, _ := n.Runtime("", name)
		features := &runtimeapi.RuntimeHandlerFeatures{RecursiveReadOnlyMounts: n.RecursiveReadOnly(runtime)}
		if proof := s.proofOf(ctx, runtime); proof.GetDockerRuntime() != "" {
			features.RecursiveReadOnlyMounts, features.UserNamespaces = proof.GetRecursiveReadOnly(), proof.GetUserNamespaces()
		}
		return &runtimeapi.RuntimeHandler{Name: name, Features: features}
	})
}
