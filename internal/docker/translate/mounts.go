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

	"github.com/dockshim/dockshim/internal/agent/oci"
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

// mountOptions are those that a request may add. runc would pass one that it doesn't know to the kernel, which ignores it.
var mountOptions = []string{"nodev", "noexec", "nosuid"}

const (
	shmPath = "/dev/shm"
	// recursiveReadOnly is the option of such a mount in an OCI spec.
	recursiveReadOnly = "rro"
)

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
	case slices.ContainsFunc(m.GetMountOptions(), func(option string) bool { return !slices.Contains(mountOptions, option) }):
		return invalid(field+".mount_options", "%q are not all among %q", m.GetMountOptions(), mountOptions)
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

// podMounts are those that each container has, unless it mounts something else there.
func podMounts(host *container.HostConfig, in ContainerInput) map[string]mount.Mount {
	byTarget := map[string]mount.Mount{}
	for target, source := range in.PodFiles {
		byTarget[target] = mount.Mount{
			Type: mount.TypeBind, Source: source, Target: target,
			ReadOnly: in.Config.GetLinux().GetSecurityContext().GetReadonlyRootfs(),
		}
	}
	if host.IpcMode.IsNone() {
		byTarget[shmPath] = mount.Mount{Type: mount.TypeBind, Source: in.PodShm, Target: shmPath}
	}
	return byTarget
}

func setMounts(spec Spec, in ContainerInput) error {
	// Docker refuses two mounts on one path. The later would hide the earlier, so keep that one.
	byTarget, edits, uses := podMounts(spec.Host, in), map[string]oci.Mount{}, map[string]int{}
	for i, m := range in.Config.GetMounts() {
		field, target := fmt.Sprintf("mounts[%d]", i), inContainer(m.GetContainerPath())
		made, edit := mount.Mount{Target: target}, oci.Mount{Options: slices.Clone(m.GetMountOptions())}
		var err, mapErr error
		if m.GetImage() != nil {
			err = mountImage(&made, &edit, field, m, uses, in)
		} else {
			mountPath(&made, &edit, m, in.Features)
		}
		edit.IDMap, mapErr = mountIDMap(field, m, in.Sandbox)
		if err != nil || mapErr != nil {
			return cmp.Or(err, mapErr)
		}
		byTarget[target], edits[target] = made, edit
	}
	for _, target := range slices.Sorted(maps.Keys(byTarget)) {
		made, edit := byTarget[target], edits[target]
		spec.Host.Mounts = append(spec.Host.Mounts, made)
		// containerd names this option, and runc then drops flags such as noexec that the source has.
		if made.Type == mount.TypeBind && !made.ReadOnly {
			edit.Options = append([]string{"rw"}, edit.Options...)
		}
		spec.Edits.Mounts[target] = edit
	}
	return nil
}

func mountPath(made *mount.Mount, edit *oci.Mount, m *runtimeapi.Mount, node Features) {
	made.Type, made.Source, made.ReadOnly = mount.TypeBind, m.GetHostPath(), m.GetReadonly()
	made.BindOptions = &mount.BindOptions{Propagation: Propagations[m.GetPropagation()], ReadOnlyNonRecursive: node.ReadOnlyModes && m.GetReadonly()}
	if m.GetRecursiveReadOnly() {
		edit.Options = append(edit.Options, recursiveReadOnly)
	}
}

// RefuseRecursiveReadOnly is for a launcher that can't make such mounts on this node.
func RefuseRecursiveReadOnly(mounts []*runtimeapi.Mount) error {
	if i := slices.IndexFunc(mounts, func(m *runtimeapi.Mount) bool { return m.GetRecursiveReadOnly() && m.GetImage() == nil }); i >= 0 {
		return unsupported(fmt.Sprintf("mounts[%d].recursive_read_only", i), "it needs runc 1.1 and Linux 5.12 or later, and in a pod without a monitor, Docker 25")
	}
	return nil
}

// mountImage counts the uses of each image.
func mountImage(made *mount.Mount, edit *oci.Mount, field string, m *runtimeapi.Mount, uses map[string]int, in ContainerInput) error {
	image, subPath := in.Volumes[m.GetImage().GetImage()], filepath.Clean(m.GetImageSubPath())
	switch {
	case in.Features.ImageMounts:
		// Docker 28 can't mount one source twice, so each use of an image spells its id at another length.
		id := strings.TrimPrefix(image.ID, "sha256:")
		made.Type, made.Source, made.ReadOnly = mount.TypeImage, id[:min(shortID+uses[id], len(id))], true
		uses[id]++
		if subPath != "." {
			made.ImageOptions = &mount.ImageOptions{Subpath: subPath}
		}
	case image != nil && len(image.Layers) > 0:
		// The placeholder has Docker put the mount in order among the others.
		made.Type, edit.Layers, edit.SubPath = mount.TypeTmpfs, image.Layers, subPath
	default:
		return errNoImageVolumes(field)
	}
	return nil
}

func errNoImageVolumes(field string) error {
	return unsupported(field+".image", "image volumes need Docker 28 or later, or else overlay2 and a pod with a monitor")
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
