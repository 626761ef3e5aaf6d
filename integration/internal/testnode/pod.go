package testnode

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// PodConfig returns a config for a new pod, named after the test, with a PID namespace for each container
// as the kubelet asks by default. Its Linux, SecurityContext and NamespaceOptions are there to be changed.
func PodConfig(t T) *runtimeapi.PodSandboxConfig {
	uid := strings.ToLower(rand.Text()[:12])
	name := notInNames.ReplaceAllString(strings.ToLower(t.Name()), "-")
	name = name[:min(len(name), 40)] + "-" + uid[:5]
	return &runtimeapi.PodSandboxConfig{
		Metadata:     &runtimeapi.PodSandboxMetadata{Name: name, Namespace: "default", Uid: uid},
		Hostname:     name,
		LogDirectory: "/var/log/pods/default_" + name + "_" + uid,
		Linux: &runtimeapi.LinuxPodSandboxConfig{
			SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{
				NamespaceOptions: &runtimeapi.NamespaceOption{Pid: runtimeapi.NamespaceMode_CONTAINER},
			},
		},
	}
}

// ContainerConfig returns a config that runs a shell script in Busybox. Its Linux, Resources, SecurityContext
// and NamespaceOptions are there to be changed.
func ContainerConfig(name, script string) *runtimeapi.ContainerConfig {
	return &runtimeapi.ContainerConfig{
		Metadata: &runtimeapi.ContainerMetadata{Name: name},
		Image:    &runtimeapi.ImageSpec{Image: Busybox},
		Command:  []string{"sh", "-c", script},
		LogPath:  name + "/0.log",
		Linux: &runtimeapi.LinuxContainerConfig{
			Resources: &runtimeapi.LinuxContainerResources{},
			SecurityContext: &runtimeapi.LinuxContainerSecurityContext{
				NamespaceOptions: &runtimeapi.NamespaceOption{Pid: runtimeapi.NamespaceMode_CONTAINER},
			},
		},
	}
}

// Idle is a script that does nothing until it is told to stop.
const Idle = `trap 'exit 0' TERM; sleep 86400 & wait`

// Pod is a sandbox that a test ran.
type Pod struct {
	ID     string
	Config *runtimeapi.PodSandboxConfig
	cri    *CRI
}

// NewPod runs a pod with the default PodConfig.
func (c *CRI) NewPod(t T) *Pod {
	t.Helper()
	return c.RunPod(t, PodConfig(t))
}

// RunPod runs a pod, and removes it when the test ends.
func (c *CRI) RunPod(t T, config *runtimeapi.PodSandboxConfig) *Pod {
	t.Helper()
	pod, err := c.TryRunPod(t, config, "")
	Must(t, err)
	return pod
}

// TryRunPod is RunPod with a runtime handler, for a call that may fail.
func (c *CRI) TryRunPod(t T, config *runtimeapi.PodSandboxConfig, handler string) (*Pod, error) {
	c.Watch(t)
	resp, err := c.Runtime.RunPodSandbox(t.Context(), &runtimeapi.RunPodSandboxRequest{Config: config, RuntimeHandler: handler})
	if err != nil {
		return nil, err
	}
	pod := &Pod{ID: resp.GetPodSandboxId(), Config: config, cri: c}
	t.Cleanup(func() {
		Eventually(t, c.Ready)
		pod.Remove(t)
	})
	return pod, nil
}

// Status returns the pod's status.
func (p *Pod) Status(t T) *runtimeapi.PodSandboxStatus {
	t.Helper()
	resp, err := p.cri.Runtime.PodSandboxStatus(t.Context(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: p.ID})
	Must(t, err)
	return resp.GetStatus()
}

// IP returns the pod's first address.
func (p *Pod) IP(t T) string {
	t.Helper()
	return p.Status(t).GetNetwork().GetIp()
}

// Stop stops the pod.
func (p *Pod) Stop(t T) {
	t.Helper()
	_, err := p.cri.Runtime.StopPodSandbox(context.WithoutCancel(t.Context()), &runtimeapi.StopPodSandboxRequest{PodSandboxId: p.ID})
	Must(t, err)
}

// Remove stops and removes the pod.
func (p *Pod) Remove(t T) {
	t.Helper()
	p.Stop(t)
	_, err := p.cri.Runtime.RemovePodSandbox(context.WithoutCancel(t.Context()), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: p.ID})
	Must(t, err)
}

// Run starts a container that runs a shell script.
func (p *Pod) Run(t T, name, script string) *Container {
	t.Helper()
	return p.Start(t, ContainerConfig(name, script))
}

// Start creates and starts a container.
func (p *Pod) Start(t T, config *runtimeapi.ContainerConfig) *Container {
	t.Helper()
	c := p.Create(t, config)
	Must(t, c.TryStart(t))
	LetScriptBegin(c.ID)
	return c
}

// Create creates a container, after pulling its image if need be.
func (p *Pod) Create(t T, config *runtimeapi.ContainerConfig) *Container {
	t.Helper()
	c, err := p.TryCreate(t, config)
	Must(t, err)
	return c
}

// TryCreate is Create for a call that may fail.
func (p *Pod) TryCreate(t T, config *runtimeapi.ContainerConfig) (*Container, error) {
	t.Helper()
	p.cri.Pull(t, config.GetImage().GetImage())
	resp, err := p.cri.Runtime.CreateContainer(t.Context(),
		&runtimeapi.CreateContainerRequest{PodSandboxId: p.ID, Config: config, SandboxConfig: p.Config})
	if err != nil {
		return nil, err
	}
	return &Container{
		ID: resp.GetContainerId(), Config: config, cri: p.cri,
		LogPath: filepath.Join(p.Config.GetLogDirectory(), config.GetLogPath()),
	}, nil
}

// Container is a container that a test created. It goes with its pod.
type Container struct {
	ID      string
	Config  *runtimeapi.ContainerConfig
	LogPath string
	cri     *CRI
}

// TryStart starts the container.
func (c *Container) TryStart(t T) error {
	_, err := c.cri.Runtime.StartContainer(t.Context(), &runtimeapi.StartContainerRequest{ContainerId: c.ID})
	return err
}

// Status returns the container's status.
func (c *Container) Status(t T) *runtimeapi.ContainerStatus {
	t.Helper()
	resp, err := c.cri.Runtime.ContainerStatus(t.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: c.ID})
	Must(t, err)
	return resp.GetStatus()
}

// Wait waits until the container is reported exited, and returns that status.
func (c *Container) Wait(t T) *runtimeapi.ContainerStatus {
	t.Helper()
	var status *runtimeapi.ContainerStatus
	Eventually(t, func() error {
		status = c.Status(t)
		if status.GetState() != runtimeapi.ContainerState_CONTAINER_EXITED {
			return fmt.Errorf("container %s is %v, want it exited", c.Config.GetMetadata().GetName(), status.GetState())
		}
		return nil
	})
	return status
}

// Stop stops the container, allowing it some seconds to end by itself.
func (c *Container) Stop(t T, seconds int64) {
	t.Helper()
	_, err := c.cri.Runtime.StopContainer(t.Context(), &runtimeapi.StopContainerRequest{ContainerId: c.ID, Timeout: seconds})
	Must(t, err)
}

// Remove removes the container.
func (c *Container) Remove(t T) {
	t.Helper()
	_, err := c.cri.Runtime.RemoveContainer(t.Context(), &runtimeapi.RemoveContainerRequest{ContainerId: c.ID})
	Must(t, err)
}

// Exec runs a shell script in the container and returns its output without surrounding space. It must succeed.
func (c *Container) Exec(t T, script string) string {
	t.Helper()
	out, err := c.TryExec(t, script)
	Must(t, err)
	return out
}

// TryExec is Exec for a script that may fail. An exit code other than zero is an error.
func (c *Container) TryExec(t T, script string) (string, error) {
	resp, err := c.cri.Runtime.ExecSync(t.Context(),
		&runtimeapi.ExecSyncRequest{ContainerId: c.ID, Cmd: []string{"sh", "-c", script}, Timeout: int64(Timeout.Seconds())})
	if err == nil && resp.GetExitCode() != 0 {
		err = fmt.Errorf("%q exited with %d: %s%s", script, resp.GetExitCode(), resp.GetStdout(), resp.GetStderr())
	}
	return strings.TrimSpace(string(resp.GetStdout())), err
}

// Output waits for the container to exit, and returns what crictl reads from its log as standard output.
func (c *Container) Output(t T) string {
	t.Helper()
	c.Wait(t)
	return Crictl(t, "--runtime-endpoint", c.cri.Conn.Target(), "logs", c.ID)
}

// PID returns the id of the container's first process, as Docker gives it.
func (c *Container) PID(t T) string {
	t.Helper()
	return Docker(t, "inspect", "--format", "{{.State.Pid}}", c.ID)
}
