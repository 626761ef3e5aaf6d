// Package devices resolves CDI devices: it reads from the node's CDI files what each one adds to a container.
//
// The wrapper adds that to the finished spec, as containerd does, whether the kubelet or an NRI plugin named the device.
// In a pod with a pause container only Docker can inject a device, and this package refuses what would be lost there.
package devices

import (
	"errors"
	"fmt"
	"slices"

	"github.com/containerd/errdefs"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

// Resolve returns a container that gets all that its CDI devices add. The folders are Docker's for CDI files, if it has any.
func Resolve(spec translate.Spec, dirs []string) (translate.Spec, error) {
	names := spec.CDIDevices()
	if len(names) == 0 {
		return spec, nil
	}
	user, err := spec.User()
	if err != nil {
		return spec, err
	}
	added := translate.NewAdjustment(user)
	if err := Inject(&added, names, dirs); err != nil {
		return spec, fmt.Errorf("CDI_devices: %w: %w", err, errdefs.ErrInvalidArgument)
	}
	if spec.Edits == nil {
		return leaveToDocker(spec, added.Spec)
	}
	spec.Edits, err = translate.AdjustEdits(*spec.Edits, added)
	return spec, err
}

// Inject adds devices to an adjustment that has no mounts yet.
// It reads the files at each use, since a DRA driver writes one just before its container is created.
func Inject(a *translate.Adjustment, names, dirs []string) error {
	if len(dirs) == 0 {
		dirs = cdi.DefaultSpecDirs
	}
	files, err := cdi.NewCache(cdi.WithSpecDirs(dirs...), cdi.WithAutoRefresh(false))
	if err != nil {
		return err
	}
	unknown, err := files.InjectDevices(a.Spec, names...)
	if len(unknown) > 0 {
		// One vendor's broken file doesn't stop another's devices, but it may be why these are unknown.
		return errors.Join(fmt.Errorf("no CDI file in %q describes %q", dirs, unknown), files.Refresh())
	}
	a.DeviceMounts = slices.Clone(a.Spec.Mounts)
	return err
}
