package testnode

import (
	"path/filepath"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// ExistingPod returns a handle on a sandbox that was made some other way, and removes it when the test ends.
func (c *CRI) ExistingPod(t T, id string, config *runtimeapi.PodSandboxConfig) *Pod {
	pod := &Pod{ID: id, Config: config, cri: c}
	t.Cleanup(func() {
		Eventually(t, c.Ready)
		pod.Remove(t)
	})
	return pod
}

// ExistingContainer returns a handle on a container of the pod that was made some other way.
func (p *Pod) ExistingContainer(id string, config *runtimeapi.ContainerConfig) *Container {
	return &Container{ID: id, Config: config, cri: p.cri, LogPath: filepath.Join(p.Config.GetLogDirectory(), config.GetLogPath())}
}
