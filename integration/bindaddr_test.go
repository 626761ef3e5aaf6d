//go:build integration

package integration

import (
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestABarePortBindsLoopback(t *testing.T) {
	for prefix, open := range map[string]bool{"": false, ":": true} {
		t.Run("with "+prefix+"PORT", func(t *testing.T) {
			node.Shim.Use(t, "--metrics-bind-addr="+prefix+"9753", "--pprof-bind-addr="+prefix+"9754")
			for _, port := range []string{":9753", ":9754"} {
				testnode.Must(t, testnode.Dial("tcp", "127.0.0.1"+port))
				testnode.Equal(t, "the node's address serves "+port, testnode.Dial("tcp", testnode.Address+port) == nil, open)
			}
			for _, flag := range []string{"--metrics-bind-addr", "--pprof-bind-addr"} {
				testnode.Equal(t, "a warning about "+flag, strings.Contains(node.Shim.Log(), flag+"="+prefix+"975"), open)
			}
		})
	}
}
