package docker

import (
	"strings"
	"testing"
)

func TestConfigFile(t *testing.T) {
	for command, want := range map[string]string{
		"dockerd -H fd://":                      "/etc/docker/daemon.json",
		"dockerd --config-file=/a.json --debug": "/a.json",
		"dockerd --config-file /b.json":         "/b.json",
		"dockerd --config-file":                 "/etc/docker/daemon.json",
	} {
		if got := configFile(strings.Fields(command)); got != want {
			t.Errorf("%s: got %s, want %s", command, got, want)
		}
	}
}
