package image

import (
	"bytes"
	"context"
	"fmt"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/docker/cli/cli/config/configfile"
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
			_, err = s.Pull(ctx, name, credentials(name, "/var/lib/kubelet/config.json", "/root/.docker/config.json"))
		}
		return err
	})
	if err != nil {
		return "", fmt.Errorf("pause image %s: %w", s.options.Pause, err)
	}
	return name, nil
}

// credentials are for the pause image, which the kubelet doesn't pull and so sends none for. They come from the
// first of the files, as `docker login` writes them, that has any.
func credentials(ref string, paths ...string) *runtimeapi.AuthConfig {
	named, err := reference.ParseNormalizedNamed(ref)
	if err != nil { // It is an id.
		return nil
	}
	for _, path := range paths {
		text, err := textfile.Read(path)
		if err != nil {
			continue
		}
		file := configfile.New(path)
		if file.LoadFromReader(bytes.NewReader(text)) != nil {
			klog.ErrorS(nil, "Cannot read registry credentials: not a Docker config in JSON", "path", path) // The cause could quote a secret.
		} else if auth, err := file.GetAuthConfig(reference.Domain(named)); err != nil {
			klog.ErrorS(err, "A credential helper failed", "path", path)
		} else if auth.Username+auth.IdentityToken+auth.RegistryToken != "" {
			return &runtimeapi.AuthConfig{Username: auth.Username, Password: auth.Password, IdentityToken: auth.IdentityToken, RegistryToken: auth.RegistryToken}
		}
	}
	return nil
}
