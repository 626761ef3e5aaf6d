package translate

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/versions"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Image is a Docker image. It is never changed.
type Image struct {
	ID string
	// Tags and Digests are sorted full names, such as docker.io/library/busybox:latest.
	Tags, Digests []string
	Size          uint64
	User          string // As in a Dockerfile: a name or a uid, and perhaps a group after a colon.
	// Layers are its folders, the topmost first. Only overlay2 tells them.
	Layers []string
	// DiffIDs are the digests of its layers, the lowest first.
	DiffIDs  []string
	Platform ocispec.Platform
}

// ImageFromInspect describes an image the same way for either image store.
func ImageFromInspect(details image.InspectResponse) *Image {
	// The kubelet takes an image of size 0 for a broken one.
	img := Image{ID: details.ID, Size: uint64(max(details.Size, 1)), DiffIDs: details.RootFS.Layers}
	img.Platform = ocispec.Platform{OS: details.Os, Architecture: details.Architecture, Variant: details.Variant}
	if details.Config != nil {
		img.User = details.Config.User
	}
	if folders := details.GraphDriver.Data; details.GraphDriver.Name == "overlay2" {
		img.Layers = strings.FieldsFunc(folders["UpperDir"]+":"+folders["LowerDir"], func(r rune) bool { return r == ':' })
	}
	return img.WithNames(slices.Concat(details.RepoTags, details.RepoDigests))
}

// WithNames returns a copy that has just these tags and digests. They are told apart by their
// form, as the containerd store lists some digests as tags.
func (i Image) WithNames(names []string) *Image {
	i.Tags, i.Digests = nil, nil
	for _, name := range names {
		switch full, err := FullName(name); {
		case err != nil: // Such as <none>:<none>.
		case strings.Contains(full, "@"):
			i.Digests = append(i.Digests, full)
		default:
			i.Tags = append(i.Tags, full)
		}
	}
	slices.Sort(i.Tags)
	slices.Sort(i.Digests)
	i.Tags, i.Digests = slices.Compact(i.Tags), slices.Compact(i.Digests)
	return &i
}

// Names are the image's tags and digests.
func (i *Image) Names() []string { return slices.Concat(i.Tags, i.Digests) }

// HasName takes a full name.
func (i *Image) HasName(name string) bool {
	return slices.Contains(i.Tags, name) || slices.Contains(i.Digests, name)
}

// IsCalled reports whether ref is one of the image's names in any spelling, its id, or a prefix of that.
func (i *Image) IsCalled(ref string) bool {
	name, _ := FullName(ref)
	return i.HasName(name) || i.HasID(ref)
}

// HasID takes an id or a prefix of one.
func (i *Image) HasID(ref string) bool { return isIDPrefix(ref, i.ID) }

func isIDPrefix(ref, id string) bool {
	return len(ref) >= shortID && (strings.HasPrefix(id, ref) || strings.HasPrefix(id, "sha256:"+ref))
}

// AskedName is the full name by which a request meant the image with that id. It is empty if the request has only the id.
func AskedName(asked *runtimeapi.ImageSpec, id string) string {
	ref := cmp.Or(asked.GetUserSpecifiedImage(), asked.GetImage())
	if isIDPrefix(ref, id) {
		return ""
	}
	name, _ := FullName(ref)
	return name
}

// Repository is a full name without its tag or digest.
func Repository(name string) string {
	if repository, _, isDigest := strings.Cut(name, "@"); isDigest {
		return repository
	}
	return name[:max(0, strings.LastIndex(name, ":"))]
}

// ShortName spells a full name as Docker's users do.
func ShortName(name string) string {
	if named, err := reference.ParseNormalizedNamed(name); err == nil {
		return reference.FamiliarString(named)
	}
	return name
}

// ShortID is an image's id as Docker shows it.
func ShortID(id string) string {
	id = strings.TrimPrefix(id, "sha256:")
	return id[:min(shortID, len(id))]
}

// NameInDocker is what `docker ps` is to show for a container of the image: the name that was asked for, or
// else any that it has. Kubelets before 1.28 ask only by id.
func (i *Image) NameInDocker(asked *runtimeapi.ImageSpec) string {
	if name := AskedName(asked, i.ID); i.HasName(name) {
		return ShortName(name)
	} else if len(i.Tags) > 0 {
		return ShortName(i.Tags[0])
	}
	return i.ID
}

// Ref is the image's digest, in the repository of name if it has one there. An image that no
// registry has seen has only its id.
func (i *Image) Ref(name string) string {
	if named, err := reference.ParseNormalizedNamed(name); err == nil {
		for _, digest := range i.Digests {
			if strings.HasPrefix(digest, named.Name()+"@") {
				return digest
			}
		}
	}
	if len(i.Digests) > 0 {
		return i.Digests[0]
	}
	return i.ID
}

// ImageEntry describes an image to the kubelet.
func ImageEntry(i *Image, pinned bool) *runtimeapi.Image {
	entry := &runtimeapi.Image{
		Id:          i.ID,
		RepoTags:    i.Tags,
		RepoDigests: i.Digests,
		Size:        i.Size,
		Pinned:      pinned,
	}
	user, _, _ := strings.Cut(i.User, ":")
	if uid, err := strconv.ParseInt(user, 10, 64); err == nil {
		entry.Uid = &runtimeapi.Int64Value{Value: uid}
	} else {
		entry.Username = user
	}
	return entry
}

// ImageDetails is an image's verbose status, in containerd's shape.
type ImageDetails struct {
	Spec ocispec.Image `json:"imageSpec"`
}

// ImageInfo returns what `crictl inspecti` shows beside the status.
func ImageInfo(details image.InspectResponse) ImageDetails {
	spec := ocispec.Image{
		Author:   details.Author,
		Platform: ocispec.Platform{Architecture: details.Architecture, OS: details.Os, Variant: details.Variant},
		RootFS:   ocispec.RootFS{Type: details.RootFS.Type},
	}
	if created, err := time.Parse(time.RFC3339Nano, details.Created); err == nil {
		spec.Created = &created
	}
	if details.Config != nil {
		spec.Config = details.Config.ImageConfig
	}
	for _, layer := range details.RootFS.Layers {
		spec.RootFS.DiffIDs = append(spec.RootFS.DiffIDs, digest.Digest(layer))
	}
	return ImageDetails{Spec: spec}
}

// FullName fills in the registry and tag that a short name leaves out. A digest replaces a tag.
func FullName(name string) (string, error) {
	named, err := reference.ParseDockerRef(name)
	if err != nil {
		return "", err
	}
	return named.String(), nil
}

// CheckImageRef accepts a name, an id or the prefix of one.
func CheckImageRef(field, ref string) error {
	if err := required(field, ref); err != nil {
		return err
	}
	if _, err := reference.ParseAnyReference(ref); err != nil {
		return invalid(field, "%q: %v", ref, err)
	}
	return nil
}

// NewestVersion returns the highest of the tags that are versions in name's repository, such as
// pause:3.10.1. It returns name if there is none.
func NewestVersion(name string, tags []string) string {
	repository := name[:strings.LastIndex(name, ":")+1]
	newest := ""
	for _, tag := range tags {
		version, same := strings.CutPrefix(tag, repository)
		if same && strings.Trim(version, "0123456789.") == "" && versions.GreaterThan(version, newest) {
			newest, name = version, tag
		}
	}
	return name
}
