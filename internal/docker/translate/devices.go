package translate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// cdiAnnotationPrefix marks the older way in which a device plugin names CDI devices.
const cdiAnnotationPrefix = "cdi.k8s.io/"

func checkDevices(config *runtimeapi.ContainerConfig) error {
	var errs []error
	for i, device := range config.GetDevices() {
		field := fmt.Sprintf("devices[%d]", i)
		errs = append(errs,
			checkAbsolute(field+".host_path", device.GetHostPath()),
			checkText(field+".container_path", device.GetContainerPath()))
		if strings.Trim(device.GetPermissions(), "rwm") != "" {
			errs = append(errs, invalid(field+".permissions", "%q is not made of r, w and m", device.GetPermissions()))
		}
	}
	for i, device := range config.GetCDIDevices() {
		errs = append(errs, required(fmt.Sprintf("CDI_devices[%d].name", i), device.GetName()))
	}
	return firstError(errs)
}

// setDevices only names the CDI devices. What they add is in the node's files.
func setDevices(spec Spec, in ContainerInput) error {
	for _, device := range in.Config.GetDevices() {
		spec.Host.Devices = append(spec.Host.Devices, container.DeviceMapping{
			PathOnHost:        device.GetHostPath(),
			PathInContainer:   inContainer(cmp.Or(device.GetContainerPath(), device.GetHostPath())),
			CgroupPermissions: cmp.Or(device.GetPermissions(), "rwm"),
		})
	}
	names := cdiNames(in.Config)
	if spec.Edits != nil {
		spec.Edits.CDIDevices = names
		return nil
	}
	return requestCDIDevices(spec.Host, "CDI_devices", names, in.Features)
}

// cdiNames keeps the order of the request: where two devices set one variable, the later wins.
func cdiNames(config *runtimeapi.ContainerConfig) (names []string) {
	add := func(name string) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	for _, device := range config.GetCDIDevices() {
		add(device.GetName())
	}
	for _, key := range slices.Sorted(maps.Keys(config.GetAnnotations())) {
		if strings.HasPrefix(key, cdiAnnotationPrefix) {
			for name := range strings.SplitSeq(config.GetAnnotations()[key], ",") {
				add(name)
			}
		}
	}
	return names
}

// requestCDIDevices has Docker inject devices, for a container without the wrapper.
func requestCDIDevices(host *container.HostConfig, field string, names []string, node Features) error {
	if len(names) == 0 {
		return nil
	}
	if !node.CDI {
		return unsupported(field, fmt.Sprintf("%q need a pod without a pause container (see dockshim doctor), or else Docker 25 or later with CDI on. "+
			`Set "features": {"cdi": true} in daemon.json and restart Docker; a reload is not enough`, names))
	}
	host.DeviceRequests = append(slices.Clip(host.DeviceRequests), container.DeviceRequest{Driver: "cdi", DeviceIDs: names})
	return nil
}

// CDIDevices names the CDI devices that the wrapper or Docker is to inject.
func (s Spec) CDIDevices() []string {
	if s.Edits != nil {
		return s.Edits.CDIDevices
	}
	return requestedCDIDevices(s.Host)
}

func requestedCDIDevices(host *container.HostConfig) (names []string) {
	for _, request := range host.DeviceRequests {
		names = append(names, request.DeviceIDs...)
	}
	return names
}

// User is who the container runs as, and so who owns the nodes of its CDI devices.
func (s Spec) User() (*runtimeapi.LinuxContainerUser, error) {
	record, err := decodeRecord(s.Config.Labels[RecordLabel])
	return record.GetContainer().GetUser(), err
}
