package image

import (
	"context"
	"fmt"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/textfile"
	"github.com/dockshim/dockshim/internal/translate"
)

// Pause names the pause image that a new pod gets.
func (s *Store) Pause() string {
	if !s.options.AnyPauseVersion {
		return s.options.Pause
	}
	var tags []string
	for _, image := range s.LastKnown() {
		tags = append(tags, image.Tags...)
	}
	return translate.NewestVersion(s.options.Pause, tags)
}

// EnsurePause is for when Docker says that the pause image is missing. It returns the name of one that is there.
func (s *Store) EnsurePause(ctx context.Context) (name string, err error) {
	// On a new node, many pods miss it at once.
	err = s.locks.With(ctx, s.options.Pause, calls.Exclusive, func() (err error) {
		if s.options.AnyPauseVersion {
			listing, cancel := context.WithTimeout(ctx, inspectTimeout)
			defer cancel()
			_ = s.list.relist(listing, true) // Without a list, the named version is the one.
		}
		name = s.Pause()
		if _, err = s.list.refresh(ctx, name); errdefs.IsNotFound(err) {
			name = s.options.Pause
			_, err = s.Pull(ctx, name, nodeCredentials(name))
		}
		return err
	})
	if err != nil {
		return "", fmt.Errorf("pause image %s: %w", s.options.Pause, err)
	}
	return name, nil
}

// nodeCredentials are for the pause image, which the kubelet doesn't pull and so sends none for.
// They come from the files that it would read.
func nodeCredentials(ref string) *runtimeapi.AuthConfig {
	for _, path := range []string{"/var/lib/kubelet/config.json", "/root/.docker/config.json"} {
		text, err := textfile.Read(path)
		if err != nil {
			continue
		}
		auth, err := translate.AuthFromDockerConfig(text, ref)
		if auth != nil {
			return auth
		} else if err != nil {
			klog.ErrorS(err, "Cannot read registry credentials", "path", path)
		}
	}
	return nil
}
