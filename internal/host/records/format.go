package records

import (
	"bytes"
	"fmt"
	"hash/crc32"

	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"
)

// A file is one line of header, with the format's version and the CRC-32 of the rest, and then
// the record in protobuf's wire format.
const (
	header        = "dockshim %d %08x\n"
	formatVersion = 1
)

func encode(record proto.Message) ([]byte, error) {
	body, err := proto.Marshal(record)
	if err != nil {
		return nil, err
	}
	return append(fmt.Appendf(nil, header, formatVersion, crc32.ChecksumIEEE(body)), body...), nil
}

func decode(data []byte, record proto.Message) error {
	line, body, whole := bytes.Cut(data, []byte("\n"))
	var version, checksum uint32
	// A newer header may differ in everything after its version.
	fields, _ := fmt.Sscanf(string(line), header, &version, &checksum)
	switch {
	case version > formatVersion:
		return fmt.Errorf("format %d is from a newer dockshim; install that release again: %w", version, errdefs.ErrFailedPrecondition)
	case !whole || fields != 2 || version != formatVersion:
		return fmt.Errorf("damaged header: %w", errdefs.ErrDataLoss)
	case checksum != crc32.ChecksumIEEE(body):
		return fmt.Errorf("wrong checksum: %w", errdefs.ErrDataLoss)
	}
	if err := proto.Unmarshal(body, record); err != nil {
		return fmt.Errorf("%w: %w", err, errdefs.ErrDataLoss)
	}
	return nil
}
