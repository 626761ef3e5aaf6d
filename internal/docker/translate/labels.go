package translate

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	pb "github.com/dockshim/dockshim/proto"
)

const (
	// RecordLabel holds a pb.Label, as recordVersion and then base64.
	RecordLabel   = "io.dockshim.record"
	recordVersion = "1:"

	// ownerMark tells our containers from those that inherit RecordLabel from an image, as after
	// `docker commit`. It goes in ContainerIDFile, which the daemon stores, never uses, and never
	// takes from an image.
	ownerMark = "dockshim"
)

// cri-dockerd's labels and names, which people's scripts and agents match on.
const (
	// TypeLabel is on every sandbox and container, ours or cri-dockerd's.
	TypeLabel        = "io.kubernetes.docker.type"
	SandboxIDLabel   = "io.kubernetes.sandbox.id"
	LogPathLabel     = "io.kubernetes.container.logpath"
	NameLabel        = "io.kubernetes.container.name"
	AnnotationPrefix = "annotation."

	SandboxType   = "podsandbox"
	ContainerType = "container"
	sandboxName   = "POD"
	NamePrefix    = "k8s_"
)

// notInName matches what Docker refuses in a name, and the underscore that separates its parts.
var notInName = regexp.MustCompile(`[^a-zA-Z0-9.-]`)

// dockerName is the same for every retry of a request, so a retry finds what the last try left.
func dockerName(name string, pod *runtimeapi.PodSandboxMetadata, attempt uint32) string {
	clean := func(part string) string { return notInName.ReplaceAllString(part, "-") }
	return fmt.Sprintf("%s%s_%s_%s_%s_%d", NamePrefix,
		clean(name), clean(pod.GetName()), clean(pod.GetNamespace()), clean(pod.GetUid()), attempt)
}

// SandboxName is the Docker name of a pod's pause container.
func SandboxName(pod *runtimeapi.PodSandboxMetadata) string {
	return dockerName(sandboxName, pod, pod.GetAttempt())
}

// ContainerName is the Docker name of a pod's container.
func ContainerName(pod *runtimeapi.PodSandboxMetadata, container *runtimeapi.ContainerMetadata) string {
	return dockerName(container.GetName(), pod, container.GetAttempt())
}

func dockerLabels(record *pb.Label) (map[string]string, error) {
	labels := map[string]string{}
	flatten := func(plain, annotations map[string]string) {
		maps.Copy(labels, plain)
		for key, value := range annotations {
			labels[AnnotationPrefix+key] = value
		}
	}
	if sandbox := record.GetSandbox(); sandbox != nil {
		flatten(sandbox.GetLabels(), sandbox.GetAnnotations())
		labels[TypeLabel], labels[NameLabel] = SandboxType, sandboxName
	} else {
		c := record.GetContainer()
		flatten(c.GetLabels(), c.GetAnnotations())
		labels[TypeLabel], labels[SandboxIDLabel], labels[LogPathLabel] = ContainerType, c.GetSandboxId(), c.GetLogPath()
	}
	encoded, err := proto.Marshal(record)
	if err != nil {
		return nil, invalid("config", "%v", err)
	}
	labels[RecordLabel] = recordVersion + base64.StdEncoding.EncodeToString(encoded)
	return labels, nil
}

func decodeRecord(label string) (*pb.Label, error) {
	text, ok := strings.CutPrefix(label, recordVersion)
	if !ok {
		return nil, errors.New("unknown format")
	}
	encoded, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return nil, err
	}
	record := &pb.Label{}
	if err := proto.Unmarshal(encoded, record); err != nil {
		return nil, err
	}
	// The kubelet panics on an entry without metadata.
	if record.GetSandbox().GetMetadata() == nil && record.GetContainer().GetMetadata() == nil {
		return nil, errors.New("no metadata")
	}
	return record, nil
}

// IsID reports whether text has the form of a Docker container's full id.
func IsID(text string) bool {
	return len(text) == 64 && strings.Trim(text, "0123456789abcdef") == ""
}
