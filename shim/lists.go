package shim

import (
	"google.golang.org/protobuf/proto"
)

// batchBytes keeps each message of a streamed list well under gRPC's default limit of 4 MiB.
const batchBytes = 1 << 20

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
