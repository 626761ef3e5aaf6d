package translate

import (
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
)

// TrialSpec describes the container of a trial. It has no image: the shim binary is mounted
// in it, and sleeps. It also has a folder that holds a writable mount, to try mounts on.
func TrialSpec(unique, dockerRuntime, folder string, node Features) Spec {
	spec := TransientSpec("", unique)
	spec.Config.Entrypoint = []string{"/" + wrapper.TrialName}
	host := newHostConfig("", dockerRuntime, node)
	host.ContainerIDFile, host.NetworkMode, host.IpcMode, host.LogConfig = "", "none", container.IPCModeNone, spec.Host.LogConfig
	host.Sysctls, host.CapDrop, host.OomScoreAdj = map[string]string{oci.Guard: "1"}, []string{allCapabilities}, int(max(0, node.MinOOMScore))
	host.Mounts = []mount.Mount{
		{Type: mount.TypeBind, Source: wrapper.Path, Target: "/" + wrapper.TrialName, ReadOnly: true},
		{Type: mount.TypeBind, Source: folder, Target: TrialMount},
	}
	spec.Host = host
	return spec
}

// TrialMount is where the trial's container has its folder.
const TrialMount = "/trial"
