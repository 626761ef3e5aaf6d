//go:build integration

package faults

import (
	"archive/tar"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func awaitHoldOf(t *testing.T, image string) {
	t.Helper()
	testnode.Eventually(t, func() error {
		held := testnode.Docker(t, "ps", "--filter", "name=dockshim_hold_", "--filter", "status=running", "--format", "{{.Image}}")
		return testnode.Is("the held image", held, image)
	})
}

func TestResetRemovesTheHoldOfAnImage(t *testing.T) {
	const image = "local/held:1"
	r := newRig(t, direct)
	p := newPod(t, testnode.Idle).onHostNetwork()
	testnode.Eventually(t, imageIsListed(testnode.BuildImage(t, image, "ENV HELD=1"), true))
	p.container.Image.Image = image
	p.run(t)
	awaitHoldOf(t, image)

	// The pod's name moves to an image that Docker could start no ordinary container from.
	importImage(t, image, tar.Header{Name: "etc/passwd", Typeflag: tar.TypeFifo})
	awaitHoldOf(t, image)

	node.Shim.Stop(t)
	testnode.Must(t, errorOf(r.reset("--force")))
	r.wantNothingLeft(t)
	r.start()
}
