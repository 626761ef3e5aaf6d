// Package textfile reads the files that people write, such as CNI configs and seccomp profiles.
package textfile

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is far above any real config or profile, which is some kilobytes.
const MaxSize = 4 << 20

// Read returns a file's text as UTF-8, without the byte-order mark that some editors add.
// It neither waits on a pipe nor reads a device for ever.
func Read(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > MaxSize {
		return nil, fmt.Errorf("%s is not a regular file of at most %d bytes", path, MaxSize)
	}
	return io.ReadAll(transform.NewReader(io.LimitReader(file, MaxSize), unicode.BOMOverride(transform.Nop)))
}
