package translate

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Propagations leaves PRIVATE to Docker's default. That is rprivate, but for a parent of Docker's
// root, where it must be rslave and an explicit rprivate is refused.
var Propagations = map[runtimeapi.MountPropagation]mount.Propagation{
	runtimeapi.MountPropagation_PROPAGATION_HOST_TO_CONTAINER: mount.PropagationRSlave,
	runtimeapi.MountPropagation_PROPAGATION_BIDIRECTIONAL:     mount.PropagationRShared,
}

// shortID is as much of an image's id as Docker shows. Early Docker 29 puts a volume's source in a file's
// name, where a whole id doesn't fit.
const shortID = 12

// inContainer makes a path absolute. Kubernetes allows relative ones, as for the termination log; Docker doesn't.
func inContainer(path string) string { return filepath.Join("/", path) }

func checkMounts(mounts []*runtimeapi.Mount) error {
	for i, m := range mounts {
		if err := checkMount(fmt.Sprintf("mounts[%d]", i), m); err != nil {
			return err
		}
	}
	return nil
}

func checkMount(field string, m *runtimeapi.Mount) error {
	if err := cmp.Or(required(field+".container_path", m.GetContainerPath()), checkText(field+".container_path", m.GetContainerPath())); err != nil {
		return err
	}
	private := m.GetPropagation() == runtimeapi.MountPropagation_PROPAGATION_PRIVATE
	switch {
	case inContainer(m.GetContainerPath()) == "/":
		return invalid(field+".container_path", "can't be the root")
	case len(m.GetUidMappings()) > 0:
		return unsupported(field+".uidMappings", "Docker has no id-mapped mounts")
	case len(m.GetGidMappings()) > 0:
		return unsupported(field+".gidMappings", "Docker has no id-mapped mounts")
	case len(m.GetMountOptions()) > 0:
		return unsupported(field+".mount_options", "Docker takes no options for a bind mount")
	case m.GetRecursiveReadOnly() && (!m.GetReadonly() || !private):
		return invalid(field+".recursive_read_only", "needs readonly and private propagation")
	case m.GetImage() == nil && m.GetImageSubPath() != "":
		return invalid(field+".image_sub_path", "needs an image")
	case m.GetImage() == nil:
		return checkAbsolute(field+".host_path", m.GetHostPath())
	case m.GetHostPath() != "":
		return invalid(field+".host_path", "can't be given with an image")
	case !m.GetReadonly():
		return invalid(field+".readonly", "must be true for an image")
	case !private:
		return invalid(field+".propagation", "must be private for an image")
	case m.GetImageSubPath() != "" && !isInside(m.GetImageSubPath()):
		return invalid(field+".image_sub_path", "%q is not a path inside the image", m.GetImageSubPath())
	}
	return CheckImageRef(field+".image.image", m.GetImage().GetImage())
}

func setMounts(host *container.HostConfig, in ContainerInput) error {
	// Docker refuses two mounts on one path. The later would hide the earlier, so keep that one.
	byTarget, uses := map[string]mount.Mount{}, map[string]int{}
	for target, source := range in.PodFiles {
		byTarget[target] = mount.Mount{
			Type: mount.TypeBind, Source: source, Target: target,
			ReadOnly: in.Config.GetLinux().GetSecurityContext().GetReadonlyRootfs(),
		}
	}
	for i, m := range in.Config.GetMounts() {
		made := mount.Mount{Target: inContainer(m.GetContainerPath())}
		switch {
		case m.GetImage() != nil && !in.Node.ImageMounts:
			return unsupported(fmt.Sprintf("mounts[%d].image", i), "image volumes need Docker 28 or later")
		case m.GetImage() != nil:
			// Docker 28 can't mount one source twice, so each use of an image spells its id at another length.
			id := strings.TrimPrefix(in.Volumes[m.GetImage().GetImage()].ID, "sha256:")
			made.Type, made.Source, made.ReadOnly = mount.TypeImage, id[:min(shortID+uses[id], len(id))], true
			uses[id]++
			if path := filepath.Clean(m.GetImageSubPath()); path != "." {
				made.ImageOptions = &mount.ImageOptions{Subpath: path}
			}
		case m.GetRecursiveReadOnly() && !in.Node.RecursiveReadOnly:
			return unsupported(fmt.Sprintf("mounts[%d].recursive_read_only", i), "it needs Docker 25, runc 1.1 and Linux 5.12 or later")
		default:
			made.Type, made.Source, made.ReadOnly = mount.TypeBind, m.GetHostPath(), m.GetReadonly()
			made.BindOptions = &mount.BindOptions{
				Propagation:            Propagations[m.GetPropagation()],
				ReadOnlyForceRecursive: m.GetRecursiveReadOnly(),
				ReadOnlyNonRecursive:   in.Node.ReadOnlyModes && m.GetReadonly() && !m.GetRecursiveReadOnly(),
			}
		}
		byTarget[made.Target] = made
	}
	for _, target := range slices.Sorted(maps.Keys(byTarget)) {
		host.Mounts = append(host.Mounts, byTarget[target])
	}
	return nil
}

// statusMounts are the mounts as asked for, each image volume with the image that it resolved to.
func statusMounts(asked []*runtimeapi.Mount, volumes map[string]*Image) []*runtimeapi.Mount {
	mounts := slices.Clone(asked)
	for i, m := range mounts {
		if image := volumes[m.GetImage().GetImage()]; image != nil {
			mounts[i] = proto.CloneOf(m)
			mounts[i].Image.ImageRef = image.ID
		}
	}
	return mounts
}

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

func setDevices(host *container.HostConfig, config *runtimeapi.ContainerConfig, node Node) error {
	for _, device := range config.GetDevices() {
		host.Devices = append(host.Devices, container.DeviceMapping{
			PathOnHost:        device.GetHostPath(),
			PathInContainer:   inContainer(cmp.Or(device.GetContainerPath(), device.GetHostPath())),
			CgroupPermissions: cmp.Or(device.GetPermissions(), "rwm"),
		})
	}

	var names []string
	for _, device := range config.GetCDIDevices() {
		names = append(names, device.GetName())
	}
	if len(names) > 0 && !node.CDI {
		return unsupported("CDI_devices", "this Docker lacks CDI, or has it turned off")
	}
	// Device plugins may name them this older way too, for the runtimes that have CDI.
	for key, list := range config.GetAnnotations() {
		if node.CDI && strings.HasPrefix(key, "cdi.k8s.io/") {
			names = append(names, strings.Split(list, ",")...)
		}
	}
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	host.DeviceRequests = []container.DeviceRequest{{Driver: "cdi", DeviceIDs: slices.Compact(names)}}
	return nil
}
