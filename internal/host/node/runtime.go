package node

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/containerd/errdefs"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
)

// DockerHandler is a second name for the default runtime, which existing RuntimeClasses use.
const DockerHandler = "docker"

// The runtimes that give a container a kernel of its own. Left to Docker, each container of a pod would get its own
// sandbox, and at most one of them the pod's address.
const (
	GVisor = "gVisor"
	Kata   = "Kata"
)

// sandboxers tells them by a word in their names.
var sandboxers = map[string]string{"runsc": GVisor, "gvisor": GVisor, "kata": Kata, "katacontainers": Kata}

// IsWrapper reports whether one of Docker's runtimes is the wrapper, which is no handler for pods.
func (n *Node) IsWrapper(runtime string) bool {
	described := n.Runtimes[runtime]
	return runtime == wrapper.ShimRuntime || described.Shim == wrapper.ShimRuntime || len(described.Command) > 0 && described.Command[0] == wrapper.Path
}

// PodsDefault is the runtime of a pod that names none: Docker's default, or runc where the wrapper stands in for it.
func (n *Node) PodsDefault() string {
	if n.IsWrapper(n.DefaultRuntime) {
		return oci.Runc
	}
	return n.DefaultRuntime
}

// Runtime returns the Docker runtime behind a RuntimeClass handler, which came in the named field.
func (n *Node) Runtime(field, handler string) (string, error) {
	if _, known := n.Runtimes[handler]; known && !n.IsWrapper(handler) {
		return handler, nil
	}
	if handler == "" || handler == DockerHandler {
		return n.PodsDefault(), nil
	}
	return "", fmt.Errorf("%s: Docker has no runtime %q: %w", field, handler, errdefs.ErrInvalidArgument)
}

// RuntimeForPod is Runtime, but refuses one that can't run a pod.
func (n *Node) RuntimeForPod(handler string) (string, error) {
	const field = "runtime_handler"
	runtime, err := n.Runtime(field, handler)
	if err != nil {
		runtime = handler // Adding it to Docker might be of no use.
	}
	switch why := n.WhyNoPods(runtime); {
	case why == "":
		return runtime, err
	case runtime == handler:
		return "", fmt.Errorf("%s: %q is %s: %w", field, handler, why, errdefs.ErrInvalidArgument)
	default:
		return "", fmt.Errorf("%s: Docker's default runtime %q is %s; change the default, or name a RuntimeClass: %w", field, runtime, why, errdefs.ErrFailedPrecondition)
	}
}

// WhyNoPods completes the sentence "The runtime is ...", for one on which no pod can run. It is empty for any other.
func (n *Node) WhyNoPods(runtime string) string {
	switch kind := n.Sandboxer(runtime); {
	case kind == Kata:
		return "Kata, which cannot run pods under Docker"
	case kind == GVisor && !n.FindsShims:
		return "gVisor, whose pods need Docker 23 or later"
	case kind == GVisor && len(n.Runtimes[runtime].Command) == 0:
		return `gVisor, whose pods need it in daemon.json with the "path" of runsc, and no "runtimeType"`
	}
	return ""
}

// Handlers lists those that RuntimeForPod accepts, in order. The default one has no name.
func (n *Node) Handlers() []string {
	names := []string{"", DockerHandler}
	for name := range n.Runtimes {
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(handler string) bool {
		_, err := n.RuntimeForPod(handler)
		return err != nil
	})
}

// Sandboxer returns GVisor or Kata if a runtime's name, program or shim says that it is one, and otherwise "".
func (n *Node) Sandboxer(runtime string) string {
	described := n.Runtimes[runtime]
	names := []string{runtime, filepath.Base(described.Shim)}
	if len(described.Command) > 0 {
		names = append(names, filepath.Base(described.Command[0]))
	}
	words := strings.FieldsFunc(strings.ToLower(strings.Join(names, " ")), func(r rune) bool { return !unicode.IsLetter(r) })
	for _, word := range words {
		if kind := sandboxers[word]; kind != "" {
			return kind
		}
	}
	return ""
}

// HasRuntime reports whether Docker would take the name. A shim's own name, which has dots, needs no entry in daemon.json.
func (n *Node) HasRuntime(name string) bool {
	_, listed := n.Runtimes[name]
	return listed || n.FindsShims && strings.Contains(name, ".")
}
