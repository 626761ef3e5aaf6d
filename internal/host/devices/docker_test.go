package devices

import (
	"slices"
	"testing"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

func TestOnlyMountsThatDockerWouldSpoilAreRefused(t *testing.T) {
	folder := t.TempDir()
	for _, c := range []struct {
		source, target, option string
		readonlyRoot, refused  bool
	}{
		{source: folder, target: "/dev/shm", refused: true},
		{source: folder, target: "/data/", refused: true},
		{source: folder, target: "/data/below", refused: true},
		{source: folder, target: "/scratch/below", refused: true},
		{source: folder, target: "/database"},
		{source: folder, target: "/run"}, // The volume lies in it.
		{source: folder, target: "/driver", readonlyRoot: true, refused: true},
		{source: folder, target: "/driver", readonlyRoot: true, option: "ro"},
		{source: "/dev/null", target: "/driver", readonlyRoot: true},
	} {
		host := &container.HostConfig{
			ReadonlyRootfs: c.readonlyRoot, Tmpfs: map[string]string{"/scratch": ""}, Mounts: []mount.Mount{{Target: "/data"}, {Target: "/run/secrets"}},
		}
		added := &specs.Spec{Process: &specs.Process{}, Mounts: []specs.Mount{{Source: c.source, Destination: c.target, Options: []string{c.option}}}}
		if _, err := leaveToDocker(translate.Spec{Host: host}, added); errdefs.IsFailedPrecondition(err) != c.refused {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestDockerIsGivenTheDevicesGroups(t *testing.T) {
	asked := translate.Spec{Host: &container.HostConfig{GroupAdd: []string{"9"}}}
	got, err := leaveToDocker(asked, &specs.Spec{Process: &specs.Process{User: specs.User{AdditionalGids: []uint32{44, 9}}}})
	if err != nil || !slices.Equal(got.Host.GroupAdd, []string{"9", "44"}) || len(asked.Host.GroupAdd) != 1 {
		t.Errorf("got %v from %v, %v", got.Host.GroupAdd, asked.Host.GroupAdd, err)
	}
}
