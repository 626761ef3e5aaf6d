package translate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/agent/oci"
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
	return cmp.Or(errs...)
}

func setDevices(spec Spec, in ContainerInput) {
	// As on containerd, only the ids that the pod names count, and not the image's user.
	security := in.Config.GetLinux().GetSecurityContext()
	owner := &oci.DeviceOwner{UID: uint32(security.GetRunAsUser().GetValue()), GID: uint32(security.GetRunAsGroup().GetValue())}
	for _, device := range in.Config.GetDevices() {
		path := inContainer(cmp.Or(device.GetContainerPath(), device.GetHostPath()))
		spec.Host.Devices = append(spec.Host.Devices, container.DeviceMapping{
			PathOnHost: device.GetHostPath(), PathInContainer: path, CgroupPermissions: cmp.Or(device.GetPermissions(), "rwm"),
		})
		owner.Paths = append(owner.Paths, path)
	}
	if in.OwnsDevices && len(owner.Paths) > 0 && cmp.Or(owner.UID, owner.GID) != 0 {
		spec.Edits.DeviceOwner = owner
	}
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

// RequestedCDIDevices names those that Docker is to inject.
func RequestedCDIDevices(host *container.HostConfig) (names []string) {
	for _, request := range host.DeviceRequests {
		names = append(names, request.DeviceIDs...)
	}
	return names
}
