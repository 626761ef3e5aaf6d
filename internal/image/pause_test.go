package image

import (
	"os"
	"path/filepath"
	"testing"
)

func TestCredentialsGoOnlyToTheirOwnRegistry(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	for name, text := range map[string]string{
		"broken.json": `{"auths": {"private.example": `,
		"config.json": "\xef\xbb\xbf" + `{"credHelpers": {"cloud.example": "cloud"}, "auths": {
			"https://index.docker.io/v1/": {"auth": "aHViOnA6dw=="},
			"private.example:5000": {"username": "ops", "password": "secret"}}}`,
		"docker-credential-cloud": "#!/bin/sh\necho '{\"Username\": \"robot\", \"Secret\": \"token\"}'\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	for ref, want := range map[string]string{
		"someone/pause":                  "hub p:w",
		"private.example:5000/pause:3.9": "ops secret",
		"private.example/pause":          " ",
		"cloud.example/pause":            "robot token",
	} {
		auth := credentials(ref, dir+"/absent.json", dir+"/broken.json", dir+"/config.json")
		if got := auth.GetUsername() + " " + auth.GetPassword(); got != want {
			t.Errorf("%s: got %q, want %q", ref, got, want)
		}
	}
}
