//go:build !linux || (!amd64 && !arm64)

package holder

import "errors"

// Sleeper fails on the other machines. So the trial fails there, and pods get pause containers.
func Sleeper() ([]byte, error) { return nil, errors.ErrUnsupported }

func writeSleeper() (dir int, err error) { return 0, errors.ErrUnsupported }

func becomeSleeper(int) error { return errors.ErrUnsupported }
