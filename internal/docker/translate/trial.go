package translate

import (
	"path"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/dockshim/dockshim/internal/agent/oci"
	"github.com/dockshim/dockshim/internal/agent/wrapper"
)

// TrialSpec describes the container of a trial. It has no image: the shim binary's folder is mounted in it, since SELinux
// may forbid a mount of the program itself, and that sleeps. It also has a folder that holds a writable mount, to try mounts on.
func TrialSpec(unique, dockerRuntime, program, folder string, node Features) Spec {
	spec := TransientSpec("", unique)
	spec.Config.Entrypoint = []string{path.Join("/bin", path.Base(program)), wrapper.TrialArg}
	host := newHostConfig("", dockerRuntime, node)
	host.ContainerIDFile, host.NetworkMode, host.IpcMode, host.LogConfig = "", "none", container.IPCModeNone, spec.Host.LogConfig
	host.Sysctls, host.CapDrop, host.OomScoreAdj = map[string]string{oci.Guard: "1"}, []string{allCapabilities}, int(max(0, node.MinOOMScore))
	host.Mounts = []mount.Mount{
		{Type: mount.TypeBind, Source: path.Dir(program), Target: "/bin", ReadOnly: true},
		{Type: mount.TypeBind, Source: folder, Target: TrialMount},
	}
	spec.Host = host
	return spec
}

// TrialMount is where the trial's container has its folder.
const TrialMount = "/trial"
