package translate

import (
	"encoding/base64"
	"strings"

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
