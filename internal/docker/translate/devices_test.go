package translate

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/dockshim/dockshim/internal/agent/oci"
	pb "github.com/dockshim/dockshim/proto"
)

const annotatedDevices = `annotations{key:"cdi.k8s.io/plugin" value:"a/gpu=0,a/gpu=2"}`

func TestCDIDevicesGoToTheEditsInTheirOrder(t *testing.T) {
	spec, err := editedSpec(t, "", `CDI_devices{name:"a/gpu=1"} CDI_devices{name:"a/gpu=0"}`, annotatedDevices)
	if err != nil || fmt.Sprint(spec.Edits.CDIDevices) != "[a/gpu=1 a/gpu=0 a/gpu=2]" || len(spec.Host.DeviceRequests) > 0 {
		t.Errorf("got %v, and %v for Docker: %v", spec.Edits.CDIDevices, spec.Host.DeviceRequests, err)
	}
}

func TestAnnotatedDevicesAreRefusedWhereNothingCanInjectThem(t *testing.T) {
	if _, err := containerSpec(t, containerConfig(t, annotatedDevices), Features{}); !strings.Contains(fmt.Sprint(err), "restart Docker") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyADevicesBindsAreMappedIntoAUserNamespace(t *testing.T) {
	a := NewAdjustment(nil)
	a.DeviceMounts = []specs.Mount{
		{Destination: "/driver", Options: []string{"bind"}}, {Destination: "/scratch", Type: "tmpfs"}, {Destination: "/replaced", Source: "/a", Type: "bind"},
	}
	a.Spec.Mounts = append(slices.Clone(a.DeviceMounts[:2]), specs.Mount{Destination: "/replaced", Source: "/b", Type: "bind"})
	edits, err := AdjustEdits(oci.Edits{Users: &oci.Users{}, Mounts: map[string]oci.Mount{"/scratch": {IDMap: oci.MustMap}}}, a)
	if err != nil || !reflect.DeepEqual(edits.Mounts, map[string]oci.Mount{"/driver": {IDMap: oci.MapIfPossible}}) {
		t.Errorf("got %+v, %v", edits, err)
	}
}

func TestAnAnnotationThatAPluginRemovedIsNotShownToHooks(t *testing.T) {
	const kept, removed = "io.kubernetes.cri.sandbox-id", "io.kubernetes.cri.image-name"
	devices, plugins := NewAdjustment(nil), NewAdjustment(nil)
	devices.Spec.Hooks, plugins.Removed.Annotations = &specs.Hooks{Poststop: []specs.Hook{{Path: "/hook"}}}, []string{removed}
	edits := &oci.Edits{}
	var err error
	for _, a := range []Adjustment{devices, plugins} {
		if edits, err = AdjustEdits(*edits, a); err != nil {
			t.Fatal(err)
		}
	}
	if edits, err = NamePodToHooks(*edits, &Object{Container: &pb.Container{SandboxId: "pod"}}, &pb.Sandbox{}); err != nil {
		t.Fatal(err)
	}
	spec, err := edits.Adjustment.Adjusted(&specs.Spec{})
	if _, shown := spec.Annotations[removed]; err != nil || shown || spec.Annotations[kept] != "pod" {
		t.Errorf("got %v, %v", spec.Annotations, err)
	}
}

// A plugin can remove only what it is shown.
func TestPluginsAreShownTheVariablesThatDockerAdds(t *testing.T) {
	got := processEnv(&container.Config{Env: []string{"OWN=a=b", "HOSTNAME", "UNSET"}, Tty: true}, "web")
	if want := []string{"OWN=a=b", "PATH=" + dockersPath, "TERM=xterm"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
