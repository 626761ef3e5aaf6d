//go:build integration

package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const (
	uidLabel   = "io.kubernetes.pod.uid"
	nameserver = "10.96.0.10"

	ready    = runtimeapi.PodSandboxState_SANDBOX_READY
	unready  = runtimeapi.PodSandboxState_SANDBOX_NOTREADY
	created  = runtimeapi.ContainerState_CONTAINER_CREATED
	running  = runtimeapi.ContainerState_CONTAINER_RUNNING
	exited   = runtimeapi.ContainerState_CONTAINER_EXITED
	basePort = 20000
)

var podsMade atomic.Int32

// A pod is what the kubelet wants to run: one sandbox with one container. Like the kubelet, its methods
// remember nothing, and act on what the lists say.
type pod struct {
	sandbox   *runtimeapi.PodSandboxConfig
	container *runtimeapi.ContainerConfig
}

// An instance is a pod as it runs.
type instance struct {
	sandboxID, containerID, ip, logPath string
	startedAt                           int64
}

// newPod describes a pod with a DNS config and a host port, whose container runs a script.
func newPod(t *testing.T, script string) *pod {
	p := &pod{testnode.PodConfig(t), testnode.ContainerConfig("app", script)}
	labels := map[string]string{uidLabel: p.sandbox.GetMetadata().GetUid()}
	p.sandbox.Labels, p.container.Labels = labels, labels
	p.sandbox.DnsConfig = &runtimeapi.DNSConfig{Servers: []string{nameserver}, Searches: []string{"cluster.local"}}
	p.sandbox.PortMappings = []*runtimeapi.PortMapping{{ContainerPort: 80, HostPort: basePort + podsMade.Add(1)%10000}}
	return p
}

func (p *pod) onHostNetwork() *pod {
	p.sandbox.Hostname, p.sandbox.PortMappings = "", nil
	p.sandbox.Linux.SecurityContext.NamespaceOptions.Network = runtimeapi.NamespaceMode_NODE
	p.container.Linux.SecurityContext.NamespaceOptions.Network = runtimeapi.NamespaceMode_NODE
	return p
}

// withOwnUsers asks for a user namespace, if this run's pods can have one.
func (p *pod) withOwnUsers() *pod {
	if !testnode.UsesPause() {
		testnode.WithOwnUsers(p.sandbox, uint32(1+podsMade.Add(1)%1000)<<16)
		p.container.Linux.SecurityContext.NamespaceOptions = p.sandbox.GetLinux().GetSecurityContext().GetNamespaceOptions()
	}
	return p
}

// run syncs the pod, which must succeed at the first try.
func (p *pod) run(t *testing.T) instance {
	t.Helper()
	in, err := p.sync(t.Context())
	testnode.Must(t, err)
	testnode.LetScriptBegin(in.containerID)
	return in
}

// stillIs ends the test unless the pod runs just as it did.
func (p *pod) stillIs(t *testing.T, want instance) {
	t.Helper()
	if got := p.run(t); got != want {
		t.Fatalf("the pod was %+v, and is now %+v", want, got)
	}
}

// sync brings about a ready sandbox with a running container.
func (p *pod) sync(ctx context.Context) (instance, error) {
	sandboxID, ip, err := p.syncSandbox(ctx)
	if err != nil {
		return instance{}, err
	}
	containerID, err := p.syncContainer(ctx, sandboxID)
	if err != nil {
		return instance{}, err
	}
	reply, err := node.Runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: containerID})
	status := reply.GetStatus()
	if err == nil && status.GetState() != running {
		err = fmt.Errorf("the container is not running: %v", status)
	}
	return instance{sandboxID, containerID, ip, status.GetLogPath(), status.GetStartedAt()}, err
}

func (p *pod) syncSandbox(ctx context.Context) (id, ip string, err error) {
	sandboxes, _, err := list(ctx, p.sandbox.GetLabels())
	if err != nil {
		return "", "", err
	}
	attempt := uint32(0)
	if len(sandboxes) > 0 {
		attempt = sandboxes[0].GetMetadata().GetAttempt() + 1
		anotherReady := slices.ContainsFunc(sandboxes[1:], func(s *runtimeapi.PodSandbox) bool { return s.GetState() == ready })
		if sandboxes[0].GetState() == ready && !anotherReady {
			id = sandboxes[0].GetId()
		}
	}
	if id == "" {
		for _, sandbox := range sandboxes {
			if err := stopSandbox(ctx, sandbox.GetId()); err != nil {
				return "", "", err
			}
		}
		if id, err = p.runSandbox(ctx, attempt); err != nil {
			return "", "", err
		}
	}
	status, err := node.Runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: id})
	return id, status.GetStatus().GetNetwork().GetIp(), err
}

func (p *pod) syncContainer(ctx context.Context, sandboxID string) (string, error) {
	_, containers, err := list(ctx, p.sandbox.GetLabels())
	if err != nil {
		return "", err
	}
	attempt := uint32(0)
	if len(containers) > 0 {
		if newest := containers[0]; newest.GetState() == running && newest.GetPodSandboxId() == sandboxID {
			return newest.GetId(), nil
		}
		attempt = containers[0].GetMetadata().GetAttempt() + 1
	}
	id, err := p.create(ctx, sandboxID, attempt)
	if err != nil {
		return "", err
	}
	return id, startContainer(ctx, id)
}

func (p *pod) runSandbox(ctx context.Context, attempt uint32) (string, error) {
	config := proto.CloneOf(p.sandbox)
	config.Metadata.Attempt = attempt
	reply, err := node.Runtime.RunPodSandbox(ctx, &runtimeapi.RunPodSandboxRequest{Config: config})
	return reply.GetPodSandboxId(), err
}

func (p *pod) create(ctx context.Context, sandboxID string, attempt uint32) (string, error) {
	config := proto.CloneOf(p.container)
	config.Metadata.Attempt = attempt
	config.LogPath = filepath.Join(filepath.Dir(config.GetLogPath()), fmt.Sprint(attempt, ".log"))
	reply, err := node.Runtime.CreateContainer(ctx, &runtimeapi.CreateContainerRequest{PodSandboxId: sandboxID, Config: config, SandboxConfig: p.sandbox})
	return reply.GetContainerId(), err
}

func (p *pod) remove(ctx context.Context) error { return removePods(ctx, p.sandbox.GetLabels()) }

// removePods stops the pods with those labels, and then collects them as garbage: containers first.
func removePods(ctx context.Context, labels map[string]string) error {
	sandboxes, containers, err := list(ctx, labels)
	for _, container := range containers {
		if err == nil && container.GetState() == running {
			err = stopContainer(ctx, container.GetId())
		}
	}
	for _, sandbox := range sandboxes {
		if err == nil {
			err = stopSandbox(ctx, sandbox.GetId())
		}
	}
	if err != nil {
		return err
	}
	for _, container := range containers {
		err = errors.Join(err, removeContainer(ctx, container.GetId()))
	}
	for _, sandbox := range sandboxes {
		err = errors.Join(err, removeSandbox(ctx, sandbox.GetId()))
	}
	return err
}

// list returns the sandboxes and containers with those labels, newest first.
func list(ctx context.Context, labels map[string]string) ([]*runtimeapi.PodSandbox, []*runtimeapi.Container, error) {
	sandboxes, err := node.Runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{Filter: &runtimeapi.PodSandboxFilter{LabelSelector: labels}})
	if err != nil {
		return nil, nil, err
	}
	containers, err := node.Runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{LabelSelector: labels}})
	return newestFirst(sandboxes.GetItems()), newestFirst(containers.GetContainers()), err
}

func newestFirst[T interface{ GetCreatedAt() int64 }](items []T) []T {
	slices.SortFunc(items, func(a, b T) int { return cmp.Compare(b.GetCreatedAt(), a.GetCreatedAt()) })
	return items
}

func stopSandbox(ctx context.Context, id string) error {
	return errorOf(node.Runtime.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: id}))
}

func removeSandbox(ctx context.Context, id string) error {
	return errorOf(node.Runtime.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: id}))
}

func startContainer(ctx context.Context, id string) error {
	return errorOf(node.Runtime.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: id}))
}

func stopContainer(ctx context.Context, id string) error {
	return errorOf(node.Runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: 2}))
}

func removeContainer(ctx context.Context, id string) error {
	return errorOf(node.Runtime.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: id}))
}

func execSync(ctx context.Context, id string, command ...string) (string, error) {
	reply, err := node.Runtime.ExecSync(ctx, &runtimeapi.ExecSyncRequest{ContainerId: id, Cmd: command, Timeout: int64(testnode.Timeout.Seconds())})
	if err == nil && reply.GetExitCode() != 0 {
		err = fmt.Errorf("%q exited with %d: %s", command, reply.GetExitCode(), reply.GetStderr())
	}
	return string(reply.GetStdout()), err
}
