//go:build linux && !amd64 && !arm64

package holder

import "errors"

// Other machines have no sleeper, so the wrapper's trial fails there, and pods get pause containers.

func writeSleeper() (dir int, err error) { return 0, errors.ErrUnsupported }

func becomeSleeper(int) error { return errors.ErrUnsupported }
