package testnode

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// These stand in a RecordedPod for what differs from one run to the next.
const (
	RecordedUID         = "POD-UID"
	RecordedSandboxID   = "SANDBOX-ID"
	RecordedContainerID = "CONTAINER-ID"
	RecordedImageID     = "IMAGE-ID"
	RecordedImageDigest = "IMAGE-DIGEST"
	RecordedPauseImage  = "PAUSE-IMAGE"
)

// RecordedHostPort is the host port of the recorded pod that is on the pod network.
const RecordedHostPort = "18080"

// A RecordedPod is what a real cri-dockerd stored for a kubelet's pod, and what it said about that pod.
// The takeover tests set up pods from these, and `make takeover` checks them against the real program.
type RecordedPod struct {
	// Reported holds the fields of the sandbox's status that repeat its config.
	Reported   *runtimeapi.PodSandboxConfig
	Pause      RecordedDockerContainer
	ResolvConf string
	Checkpoint json.RawMessage
	// CNICache holds the files of CNI's cache by name, without the results that plugins gave.
	CNICache map[string]map[string]json.RawMessage
	// Containers are by name and attempt, as in "app/0".
	Containers map[string]RecordedContainer
}

// A RecordedContainer is a container of a RecordedPod.
type RecordedContainer struct {
	Reported *runtimeapi.ContainerStatus
	Docker   RecordedDockerContainer
	// LogLink is the target of the link at the container's log path.
	LogLink string
}

// A RecordedDockerContainer is the part of `docker inspect` from which the same container can be created.
type RecordedDockerContainer struct {
	Name       string
	Config     *container.Config
	HostConfig *container.HostConfig
}

// LastingStatus returns the fields of a container's status that a takeover must not change, in a fixed order.
func LastingStatus(status *runtimeapi.ContainerStatus) *runtimeapi.ContainerStatus {
	byPath := func(a, b *runtimeapi.Mount) int { return strings.Compare(a.GetContainerPath(), b.GetContainerPath()) }
	return &runtimeapi.ContainerStatus{
		Metadata: status.GetMetadata(), Labels: status.GetLabels(), Annotations: status.GetAnnotations(), LogPath: status.GetLogPath(),
		Image: status.GetImage(), ImageRef: status.GetImageRef(), Mounts: slices.SortedFunc(slices.Values(status.GetMounts()), byPath),
	}
}
