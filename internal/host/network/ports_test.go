package network

import (
	"testing"

	"github.com/dockshim/dockshim/internal/docker"
)

func TestWhichAddressesOverlap(t *testing.T) {
	for _, c := range []struct {
		pod, docker string
		want        bool
	}{
		{"", "::1", true},
		{"10.0.0.1", "", true},
		{"10.0.0.1", "0.0.0.0", true},
		{"0.0.0.0", "10.0.0.1", true},
		{"::ffff:10.0.0.1", "10.0.0.1", true},
		{"fd00:0::1", "fd00::1", true},
		{"fd00::1", "::", true},
		{"10.0.0.1", "10.0.0.2", false},
		{"fd00::1", "0.0.0.0", false},
		{"0.0.0.0", "::", false},
		{"nonsense", "::", false},
	} {
		_, got := HostPort{Protocol: "tcp", IP: c.pod, Port: 80}.HeldBy([]docker.PublishedPort{{Protocol: "tcp", IP: c.docker, Port: 80}})
		if got != c.want {
			t.Errorf("a pod on %q and a container on %q: got %v, want %v", c.pod, c.docker, got, c.want)
		}
	}
}
