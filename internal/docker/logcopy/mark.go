package logcopy

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"slices"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	pb "github.com/dockshim/dockshim/proto"
)

const (
	markAttribute = "user.dockshim"
	maxMarkSize   = 256
)

// A mark is a cursor that the state folder could not take, kept in an extended
// attribute of the CRI file that it is in. It follows that file through renames,
// and is small enough for most inodes, so that a full disk can take it.
//
// Marks are removed as soon as the state folder takes a cursor again. So if
// there are any, the one with the highest serial is the cursor to resume from.
// Older ones stay until then, as the kubelet may rename their file back.
//
// The attribute holds the CRC-32 of the container's id, the serial as a varint,
// and a LogCursor without its inode.
type mark struct {
	path   string
	serial uint64
	cursor *pb.LogCursor
}

// markPrefix tells a container's marks from those of an earlier one with the same log path.
func markPrefix(job Job) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE([]byte(job.ID)))
}

func setMark(job Job, o *output, serial uint64, c cursor) error {
	c.inode = 0
	value, err := proto.MarshalOptions{}.MarshalAppend(binary.AppendUvarint(markPrefix(job), serial), c.record())
	if err == nil {
		err = unix.Fsetxattr(int(o.file.Fd()), markAttribute, value, 0)
	}
	if err != nil {
		return fmt.Errorf("set attribute %s of %s: %w", markAttribute, o.file.Name(), err)
	}
	return nil
}

// findMarks returns the marks on a container's log files, oldest first.
func findMarks(job Job) (marks []mark) {
	for _, path := range append(rotatedFiles(job.Path), job.Path) {
		value := make([]byte, maxMarkSize)
		size, err := unix.Lgetxattr(path, markAttribute, value)
		if err != nil {
			continue
		}
		value, ours := bytes.CutPrefix(value[:size], markPrefix(job))
		serial, n := binary.Uvarint(value)
		info, err := os.Lstat(path)
		record := new(pb.LogCursor)
		if !ours || n <= 0 || err != nil || proto.Unmarshal(value[n:], record) != nil {
			continue
		}
		record.OutputInode = inodeOf(info)
		marks = append(marks, mark{path: path, serial: serial, cursor: record})
	}
	slices.SortFunc(marks, func(a, b mark) int { return cmp.Compare(a.serial, b.serial) })
	return marks
}

// removeMarks goes oldest first, so that a crash never leaves an outdated mark as the newest.
func removeMarks(job Job) error {
	for _, m := range findMarks(job) {
		if err := unix.Lremovexattr(m.path, markAttribute); err != nil {
			return fmt.Errorf("remove attribute %s of %s: %w", markAttribute, m.path, err)
		}
	}
	return nil
}
