package image

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"k8s.io/klog/v2"
)

// maxVerdict bounds what is kept of a verifier's output.
const maxVerdict = 4 << 10

// ErrRejected marks a pull that a verifier refused, or could not judge.
var ErrRejected = errors.New("image verification failed")

// Verifiers are the programs in one folder, which are run as containerd runs its image verifiers. An image must pass them all.
type Verifiers struct {
	Dir     string
	Timeout time.Duration // For each.
}

// List reads the folder at each use, so a new verifier needs no restart. It is empty where images are not verified.
func (v Verifiers) List() (names []string, _ error) {
	entries, err := os.ReadDir(v.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: list the verifiers: %s", ErrRejected, err.Error())
	}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, nil
}

// judge returns nil if one verifier passes the image that a full name stands for.
func (v Verifiers) judge(ctx context.Context, verifier, name string, image ocispec.Descriptor) error {
	described, err := json.Marshal(image)
	if err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, v.Timeout)
	defer cancel()
	var reason, notes beginning
	cmd := exec.CommandContext(limited, filepath.Join(v.Dir, verifier), "-name", name, "-digest", image.Digest.String(), "-stdin-media-type", ocispec.MediaTypeDescriptor)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(append(described, '\n')), &reason, &notes
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setsid: true}, time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	err = cmd.Run()
	klog.V(2).InfoS("A verifier has run", "verifier", verifier, "image", name, "digest", image.Digest, "err", err, "stdout", reason.String(), "stderr", notes.String())

	verdict := fmt.Sprintf("gave no verdict (%v)", err)
	switch {
	case cmd.ProcessState != nil && cmd.ProcessState.Success():
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case limited.Err() != nil:
		verdict = fmt.Sprintf("gave no verdict within %v (--per-verifier-timeout)", v.Timeout)
	case cmd.ProcessState != nil && cmd.ProcessState.Exited():
		verdict = fmt.Sprintf("rejected it with exit code %d: %s", cmd.ProcessState.ExitCode(), reason.String())
	}
	return fmt.Errorf("%w for %s with digest %s: verifier %s %s", ErrRejected, name, image.Digest, verifier, verdict)
}

// beginning keeps the first maxVerdict bytes that are written to it.
type beginning []byte

func (b *beginning) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), maxVerdict-len(*b))]...)
	return len(p), nil
}

// String is fit for a gRPC error, which takes only UTF-8.
func (b *beginning) String() string { return strings.ToValidUTF8(strings.TrimSpace(string(*b)), "?") }
