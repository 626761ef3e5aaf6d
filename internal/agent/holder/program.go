//go:build linux && (amd64 || arm64)

package holder

// Sleeper returns a program that needs nothing beside it, and only waits to be ended.
func Sleeper() ([]byte, error) { return sleeperFile() }
