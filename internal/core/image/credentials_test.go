package image

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCredentialsGoOnlyToTheirOwnRegistry(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	for name, text := range map[string]string{
		"broken.json": `{"auths": {"private.example": `,
		"config.json": "\xef\xbb\xbf" + `{"credHelpers": {"cloud.example": "cloud"}, "auths": {
			"https://index.docker.io/v1/": {"auth": "aHViOnA6dw=="},
			"*.wild.example": {"username": "any", "password": "1"},
			"https://eu-*.wild.example/v2/team": {"username": "team", "password": "2"},
			"*.wild.example:5000": {"username": "port", "password": "3"},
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
		"private.example/pause":          "",
		"us.wild.example/team/pause":     "any 1",
		"eu-1.wild.example/team/pause":   "team 2, any 1",
		"eu-1.wild.example/other/pause":  "any 1",
		"us.wild.example:5000/pause":     "port 3",
		"wild.example/pause":             "",
		"a.b.wild.example/pause":         "",
		"us.wild.example.org/pause":      "",
		"cloud.example/pause":            "robot token",
	} {
		var logins []string
		found, _ := credentials(t.Context(), ref, dir+"/absent.json", dir+"/broken.json", dir+"/config.json")
		for _, auth := range found {
			logins = append(logins, auth.GetUsername()+" "+auth.GetPassword())
		}
		if got := strings.Join(logins, ", "); got != want {
			t.Errorf("%s: got %q, want %q", ref, got, want)
		}
	}
}
