// Package devices resolves CDI devices: it reads from the node's CDI files what each one adds to a container.
//
// The edits add that to the finished spec, as containerd does, whether the kubelet or an NRI plugin named the device.
// In a pod without a monitor only Docker can inject a device, and this package refuses what would be lost there.
package devices

import (
	"errors"
	"fmt"
	"slices"

	"github.com/containerd/errdefs"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/dockshim/dockshim/internal/docker/translate"
)

// AddToEdits returns a container whose edits have all that its CDI devices add. The folders are Docker's for CDI files, if it has any.
func AddToEdits(spec translate.Spec, dirs []string) (translate.Spec, error) {
	if len(spec.Edits.CDIDevices) == 0 {
		return spec, nil
	}
	added, err := resolve(spec, spec.Edits.CDIDevices, dirs)
	if err != nil {
		return spec, err
	}
	spec.Edits, err = translate.AdjustEdits(*spec.Edits, added)
	return spec, err
}

func resolve(spec translate.Spec, names, dirs []string) (translate.Adjustment, error) {
	added := translate.NewAdjustment(spec.Record.GetUser())
	if err := Inject(&added, names, dirs); err != nil {
		return added, fmt.Errorf("CDI_devices: %w: %w", err, errdefs.ErrInvalidArgument)
	}
	return added, nil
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
