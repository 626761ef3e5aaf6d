package shim

import (
	"context"
	"fmt"
	"strings"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/mirror"
	"github.com/dockshim/dockshim/internal/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// pod is a sandbox at one moment: what Docker has of it, joined with what we recorded.
// It exists while either does. Were one without a container not listed, the kubelet would never
// ask us to free its address.
type pod struct {
	id      string
	sandbox *pb.Sandbox
	pause   *translate.Object // Nil once the container is gone.
	record  *pb.SandboxRecord // Nil until RunPodSandbox has saved it.
}

// ready is derived, never stored: the pause runs, and this very run of it was set up.
func (p pod) ready() bool {
	if p.pause == nil || !p.pause.Running() {
		return false
	}
	if p.record == nil { // Not adopted yet, or a newer release's. It has all it needs only on the host's network.
		return translate.HostNetwork(p.sandbox)
	}
	setUp := p.record.GetSetUp()
	return setUp != nil && (setUp.GetPauseStartedAt() == p.pause.StartedAt || p.pause.Unconfirmed)
}

func (p pod) requireReady() error {
	if !p.ready() {
		return fmt.Errorf("sandbox %s is not ready: %w", p.id, errdefs.ErrFailedPrecondition)
	}
	return nil
}

func (p pod) state() runtimeapi.PodSandboxState {
	if p.ready() {
		return runtimeapi.PodSandboxState_SANDBOX_READY
	}
	return runtimeapi.PodSandboxState_SANDBOX_NOTREADY
}

func (p pod) status() *runtimeapi.PodSandboxStatus {
	var ips []string
	if p.ready() {
		ips = p.record.GetSetUp().GetIps()
	}
	return translate.SandboxStatus(p.id, p.sandbox, p.state(), ips)
}

// podIn takes a full id.
func (s *service) podIn(snapshot *mirror.Snapshot, id string) (p pod, found bool) {
	p = pod{id: id, record: s.sandboxes.Get(id)}
	p.sandbox = p.record.GetSandbox()
	if o := snapshot.Object(id); o != nil && o.Sandbox != nil {
		p.pause, p.sandbox = o, o.Sandbox
	}
	return p, p.sandbox != nil
}

func (s *service) podsIn(snapshot *mirror.Snapshot) []pod {
	records := s.sandboxes.All()
	pods := make([]pod, 0, len(snapshot.Sandboxes))
	for _, pause := range snapshot.Sandboxes {
		pods = append(pods, pod{id: pause.ID, sandbox: pause.Sandbox, pause: pause, record: records[pause.ID]})
		delete(records, pause.ID)
	}
	for id, record := range records {
		pods = append(pods, pod{id: id, sandbox: record.GetSandbox(), record: record})
	}
	return pods
}

// findPod takes an id or a prefix of one.
func (s *service) findPod(prefix string) (pod, error) {
	snapshot, err := s.mirror.Snapshot()
	if err != nil {
		return pod{}, err
	}
	if p, found := s.podIn(snapshot, prefix); found {
		return p, nil
	}
	var matches []pod
	for _, p := range s.podsIn(snapshot) {
		if strings.HasPrefix(p.id, prefix) {
			matches = append(matches, p)
		}
	}
	return only(matches, "sandbox", "pod_sandbox_id", prefix)
}

// findContainer takes an id or a prefix of one.
func (s *service) findContainer(prefix string) (*translate.Object, error) {
	snapshot, err := s.mirror.Snapshot()
	if err != nil {
		return nil, err
	}
	return only(snapshot.ContainersWithPrefix(prefix), "container", "container_id", prefix)
}

// only returns the one thing whose id starts with prefix.
func only[T any](matches []T, kind, field, prefix string) (match T, err error) {
	switch {
	case prefix == "":
		return match, fmt.Errorf("%s: required: %w", field, errdefs.ErrInvalidArgument)
	case len(matches) == 0:
		return match, fmt.Errorf("%s %q: %w", kind, prefix, errdefs.ErrNotFound)
	case len(matches) > 1:
		return match, fmt.Errorf("%s: %q is the start of several ids: %w", field, prefix, errdefs.ErrInvalidArgument)
	}
	return matches[0], nil
}

// withPod runs act under a pod's lock, with the pod as it stands once the lock is held. The lock
// goes by name, as RunPodSandbox must take it before there is an id.
func (s *service) withPod(ctx context.Context, prefix string, mode lockMode, act func(pod) error) error {
	p, err := s.findPod(prefix)
	if err != nil {
		return err
	}
	release, err := s.locks.Acquire(ctx, translate.SandboxName(p.sandbox.GetMetadata()), mode)
	if err != nil {
		return err
	}
	defer release()
	if p, err = s.findPod(p.id); err != nil {
		return err
	}
	return act(p)
}
