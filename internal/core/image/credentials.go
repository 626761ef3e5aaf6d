package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/docker/cli/cli/config/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

// pullWithLogins is for a pull that the kubelet sent no credentials for. It tries the logins in the first of the
// files that has any, as the kubelet does with its own, and then none, so that a stale login can't keep a public image away.
func (s *Store) pullWithLogins(ctx context.Context, name string, files ...string) (*translate.Image, error) {
	logins, problem := credentials(ctx, name, files...)
	if problem != nil {
		klog.ErrorS(problem, "Cannot read the node's registry logins", "image", name)
	}
	var firstErr error
	for _, login := range append(logins, nil) {
		image, err := s.pull(ctx, name, login)
		if err == nil || !wasRefused(ctx, err) {
			return image, err
		}
		firstErr = cmp.Or(firstErr, err)
	}
	if problem != nil {
		return nil, fmt.Errorf("%w; besides, %s", firstErr, problem.Error())
	}
	return nil, firstErr
}

// credentials come from the first of the files, as `docker login` writes them, that has any. The best match is first.
// The error, which holds no secret, tells of those that may have been missed.
func credentials(ctx context.Context, ref string, paths ...string) (logins []*runtimeapi.AuthConfig, problems error) {
	named, err := reference.ParseNormalizedNamed(ref)
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		file, err := readLogins(path)
		if err == nil {
			logins, err = loginsFor(ctx, named, file)
		}
		if !errors.Is(err, fs.ErrNotExist) || file != nil {
			problems = errors.Join(problems, err)
		}
		if len(logins) > 0 {
			break
		}
	}
	return logins, problems
}

// loginsFor returns those that the kubelet would try, and then the one that Docker would.
func loginsFor(ctx context.Context, image reference.Named, file *configfile.ConfigFile) (logins []*runtimeapi.AuthConfig, _ error) {
	var tried []types.AuthConfig
	add := func(auth types.AuthConfig) {
		auth.ServerAddress = ""
		if auth.Username+auth.IdentityToken+auth.RegistryToken != "" && !slices.Contains(tried, auth) {
			tried = append(tried, auth)
			logins = append(logins, &runtimeapi.AuthConfig{
				Username: auth.Username, Password: auth.Password, IdentityToken: auth.IdentityToken, RegistryToken: auth.RegistryToken,
			})
		}
	}
	// In reverse order, a longer path comes before a shorter one, and a host's name before a wildcard.
	keys := slices.SortedFunc(maps.Keys(file.AuthConfigs), func(a, b string) int { return strings.Compare(withoutScheme(b), withoutScheme(a)) })
	for _, key := range keys {
		if keyMatches(key, image) {
			add(file.AuthConfigs[key])
		}
	}
	auth, err := dockersLogin(ctx, file, image)
	add(auth)
	return logins, err
}

func withoutScheme(key string) string {
	return strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://")
}

// keyMatches follows the kubelet's rule. A wildcard stays within one label of the host, the ports are equal,
// and the key's path begins the image's.
func keyMatches(key string, image reference.Named) bool {
	pattern, patternErr := url.Parse("https://" + withoutScheme(key))
	target, targetErr := url.Parse("https://" + image.Name())
	if patternErr != nil || targetErr != nil {
		return false
	}
	prefix := pattern.Path
	if strings.HasPrefix(prefix, "/v1/") || strings.HasPrefix(prefix, "/v2/") { // It is the address of the registry's API.
		prefix = prefix[len("/v1"):]
	}
	labels := func(u *url.URL) string { return strings.ReplaceAll(u.Hostname(), ".", "/") }
	sameHost, _ := path.Match(labels(pattern), labels(target))
	return sameHost && pattern.Port() == target.Port() && strings.HasPrefix(target.Path, prefix)
}
