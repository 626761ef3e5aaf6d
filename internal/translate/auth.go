package translate

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/registry"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// RegistryAuth accepts each of CRI's forms of credentials.
func RegistryAuth(auth *runtimeapi.AuthConfig) (registry.AuthConfig, error) {
	config := registry.AuthConfig{
		Username:      auth.GetUsername(),
		Password:      auth.GetPassword(),
		ServerAddress: auth.GetServerAddress(),
		IdentityToken: auth.GetIdentityToken(),
		RegistryToken: auth.GetRegistryToken(),
	}
	// The daemon ignores this form; only its command line decodes it.
	if config.Username == "" && auth.GetAuth() != "" {
		decoded, err := base64.StdEncoding.DecodeString(auth.GetAuth())
		username, password, ok := strings.Cut(string(decoded), ":")
		if err != nil || !ok {
			return config, invalid("auth.auth", "must be user:password in base64")
		}
		config.Username, config.Password = username, password
	}
	return config, nil
}

// AuthFromDockerConfig returns what a config.json, as `docker login` writes it, holds for an
// image's registry, or nil.
func AuthFromDockerConfig(text []byte, ref string) (*runtimeapi.AuthConfig, error) {
	named, err := reference.ParseNormalizedNamed(ref)
	if err != nil {
		return nil, err
	}
	var config struct {
		Auths map[string]registry.AuthConfig `json:"auths"`
	}
	if json.Unmarshal(text, &config) != nil {
		return nil, errors.New("not a Docker config in JSON") // The cause could quote a secret.
	}
	for address, auth := range config.Auths {
		host, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(address, "https://"), "http://"), "/")
		if host == "index.docker.io" {
			host = "docker.io"
		}
		if host == reference.Domain(named) && auth != (registry.AuthConfig{}) {
			return &runtimeapi.AuthConfig{
				ServerAddress: address, Username: auth.Username, Password: auth.Password, Auth: auth.Auth,
				IdentityToken: auth.IdentityToken, RegistryToken: auth.RegistryToken,
			}, nil
		}
	}
	return nil, nil
}
