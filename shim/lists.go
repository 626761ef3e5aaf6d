package shim

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/translate"
)

// batchBytes keeps each message of a streamed list well under gRPC's default limit of 4 MiB.
const batchBytes = 1 << 20

// ListPodSandbox fails, rather than answer with nothing, while Docker is out of touch: an empty
// list would tell the kubelet that every pod has died.
func (s *service) ListPodSandbox(_ context.Context, r *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	pods, err := s.selectPods(r.GetFilter())
	return &runtimeapi.ListPodSandboxResponse{Items: mapped(pods, pod.row)}, err
}

func (p pod) row() *runtimeapi.PodSandbox {
	if p.pause != nil {
		return p.pause.SandboxRow(p.state())
	}
	return translate.SandboxEntry(p.id, p.sandbox, p.state())
}

func (s *service) StreamPodSandboxes(r *runtimeapi.StreamPodSandboxesRequest, out grpc.ServerStreamingServer[runtimeapi.StreamPodSandboxesResponse]) error {
	list, err := s.ListPodSandbox(out.Context(), &runtimeapi.ListPodSandboxRequest{Filter: r.GetFilter()})
	return sendBatches(list.GetItems(), err, func(batch []*runtimeapi.PodSandbox) error {
		return out.Send(&runtimeapi.StreamPodSandboxesResponse{PodSandboxes: batch})
	})
}

func (s *service) ListContainers(_ context.Context, r *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	containers, err := s.selectContainers(r.GetFilter())
	return &runtimeapi.ListContainersResponse{Containers: mapped(containers, (*translate.Object).ContainerRow)}, err
}

func (s *service) StreamContainers(r *runtimeapi.StreamContainersRequest, out grpc.ServerStreamingServer[runtimeapi.StreamContainersResponse]) error {
	list, err := s.ListContainers(out.Context(), &runtimeapi.ListContainersRequest{Filter: r.GetFilter()})
	return sendBatches(list.GetContainers(), err, func(batch []*runtimeapi.Container) error {
		return out.Send(&runtimeapi.StreamContainersResponse{Containers: batch})
	})
}

func (s *service) selectPods(filter *runtimeapi.PodSandboxFilter) ([]pod, error) {
	snapshot, err := s.mirror.Snapshot()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(s.podsIn(snapshot), func(p pod) bool {
		return !strings.HasPrefix(p.id, filter.GetId()) ||
			filter.GetState() != nil && filter.GetState().GetState() != p.state() ||
			!hasLabels(p.sandbox.GetLabels(), filter.GetLabelSelector())
	}), nil
}

func (s *service) selectContainers(filter *runtimeapi.ContainerFilter) ([]*translate.Object, error) {
	snapshot, err := s.mirror.Snapshot()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(snapshot.ContainersWithPrefix(filter.GetId())), func(c *translate.Object) bool {
		return !strings.HasPrefix(c.Container.GetSandboxId(), filter.GetPodSandboxId()) ||
			filter.GetState() != nil && filter.GetState().GetState() != c.State ||
			!hasLabels(c.Container.GetLabels(), filter.GetLabelSelector())
	}), nil
}

func hasLabels(labels, wanted map[string]string) bool {
	for key, value := range wanted {
		if got, ok := labels[key]; !ok || got != value {
			return false
		}
	}
	return true
}

func mapped[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

// sendBatches is the Stream form of any list call, given that call's items and error.
func sendBatches[T proto.Message](items []T, err error, send func([]T) error) error {
	for err == nil && len(items) > 0 {
		count, size := 0, 0
		for ; count < len(items) && size < batchBytes; count++ {
			size += proto.Size(items[count])
		}
		err, items = send(items[:count]), items[count:]
	}
	return err
}
