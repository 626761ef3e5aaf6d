package translate

import "testing"

func TestCredentialsGoOnlyToTheirOwnRegistry(t *testing.T) {
	const file = "" + `{"auths": {
		"https://index.docker.io/v1/": {"auth": "aHViOnA6dw=="},
		"private.example:5000": {"username": "ops", "password": "secret"}}}`
	for ref, want := range map[string]string{
		"someone/pause":                  "hub p:w",
		"private.example:5000/pause:3.9": "ops secret",
		"private.example/pause":          " ",
	} {
		auth, err := AuthFromDockerConfig([]byte(file), ref)
		config, decodeErr := RegistryAuth(auth)
		if got := config.Username + " " + config.Password; got != want || err != nil || decodeErr != nil {
			t.Errorf("%s: got %q, %v, %v; want %q", ref, got, err, decodeErr, want)
		}
	}
}
