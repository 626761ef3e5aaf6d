package translate

import (
	"cmp"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// Launch is what an Object leaves out, as it is large or secret. Only NRI plugins are shown it.
type Launch struct {
	Args, Env  []string
	Rlimits    []specs.POSIXRlimit
	Mounts     []specs.Mount     // Those from the node, with the pod's own files.
	Devices    map[string]string // From the path in the container to that on the node.
	CDIDevices []string
}

// LaunchFromInspect describes a container as Docker will start it. Until then, Docker may not have the pod's host name for it.
func LaunchFromInspect(details container.InspectResponse, hostname string) *Launch {
	l := &Launch{Devices: map[string]string{}}
	if details.ContainerJSONBase == nil || details.Config == nil || details.HostConfig == nil {
		return l
	}
	l.Args, l.Env = append([]string{details.Path}, details.Args...), details.Config.Env
	if !slices.ContainsFunc(l.Env, func(variable string) bool { return strings.HasPrefix(variable, "HOSTNAME=") }) {
		l.Env = append(l.Env, "HOSTNAME="+cmp.Or(hostname, details.Config.Hostname))
	}
	for _, limit := range details.HostConfig.Ulimits {
		l.Rlimits = append(l.Rlimits, specs.POSIXRlimit{Type: "RLIMIT_" + strings.ToUpper(limit.Name), Soft: uint64(limit.Soft), Hard: uint64(limit.Hard)})
	}
	for _, m := range details.Mounts {
		options := []string{"rbind", "rprivate", "ro"}
		if m.Propagation != "" {
			options[1] = string(m.Propagation)
		}
		if m.RW {
			options[2] = "rw"
		}
		l.Mounts = append(l.Mounts, specs.Mount{Destination: m.Destination, Type: "bind", Source: m.Source, Options: options})
	}
	slices.SortFunc(l.Mounts, func(a, b specs.Mount) int { return strings.Compare(a.Destination, b.Destination) })
	for _, device := range details.HostConfig.Devices {
		l.Devices[device.PathInContainer] = device.PathOnHost
	}
	for _, request := range details.HostConfig.DeviceRequests {
		l.CDIDevices = append(l.CDIDevices, request.DeviceIDs...)
	}
	return l
}
