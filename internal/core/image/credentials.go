package image

import (
	"bytes"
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

	"github.com/dockshim/dockshim/internal/host/textfile"
)

// credentials are for the pause image, which the kubelet doesn't pull and so sends none for. They come from the
// first of the files, as `docker login` writes them, that has any. The best match is first.
func credentials(ref string, paths ...string) []*runtimeapi.AuthConfig {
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
		if err := file.LoadFromReader(bytes.NewReader(text)); err != nil {
			klog.ErrorS(nil, "Cannot read registry credentials: not a Docker config in JSON", "path", path) // The cause could quote a secret.
		} else if logins := loginsFor(named, file); len(logins) > 0 {
			return logins
		}
	}
	return nil
}

// loginsFor returns those that the kubelet would try, and then the one that Docker would, which may be a helper's.
func loginsFor(image reference.Named, file *configfile.ConfigFile) (logins []*runtimeapi.AuthConfig) {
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
	auth, err := file.GetAuthConfig(reference.Domain(image))
	if err != nil {
		klog.ErrorS(err, "A credential helper failed", "path", file.Filename)
	}
	add(auth)
	return logins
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
