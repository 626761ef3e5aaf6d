package translate

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

// dockersPath is the PATH of a container whose image sets none.
const dockersPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// ProcessDetails is what an Object leaves out, as it is large or secret. Only NRI plugins are shown it.
type ProcessDetails struct {
	Args, Env  []string
	Rlimits    []specs.POSIXRlimit
	Mounts     []specs.Mount     // Those from the node, with the pod's own files.
	Devices    map[string]string // From the path in the container to that on the node.
	CDIDevices []string
	Privileged bool           // It also has each of the node's devices.
	Adjustment oci.Adjustment // It is made to all of the above.
}

// WithEdits returns a copy that has what a container's edits add. They may be nil.
func (d ProcessDetails) WithEdits(edits *oci.Edits) *ProcessDetails {
	if edits != nil {
		d.Adjustment, d.CDIDevices = edits.Adjustment, slices.Concat(d.CDIDevices, edits.CDIDevices)
	}
	return &d
}

// ProcessFromInspect describes a container as Docker will start it. Until then, Docker may not have the pod's host name for it.
func ProcessFromInspect(details container.InspectResponse, hostname string) *ProcessDetails {
	l := &ProcessDetails{Devices: map[string]string{}}
	if details.ContainerJSONBase == nil || details.Config == nil || details.HostConfig == nil {
		return l
	}
	l.Args, l.Env = append([]string{details.Path}, details.Args...), processEnv(details.Config, hostname)
	l.CDIDevices, l.Privileged = RequestedCDIDevices(details.HostConfig), details.HostConfig.Privileged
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
	return l
}

// processEnv adds the variables that Docker sets at the start. A name without a value unsets one.
func processEnv(config *container.Config, hostname string) []string {
	defaults := map[string]string{"PATH": dockersPath, "HOSTNAME": cmp.Or(hostname, config.Hostname)}
	if config.Tty {
		defaults["TERM"] = "xterm"
	}
	var env []string
	for _, variable := range config.Env {
		name, _, hasValue := strings.Cut(variable, "=")
		delete(defaults, name)
		if hasValue {
			env = append(env, variable)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(defaults)) {
		env = append(env, name+"="+defaults[name])
	}
	return env
}
