//go:build !linux || (!amd64 && !arm64)

package holder

import "errors"

// Sleeper fails on a machine that has none.
func Sleeper() ([]byte, error) { return nil, errors.ErrUnsupported }
