package records

import (
	"os"
	"path/filepath"
)

// Link makes path a symbolic link to target in one step, so that nobody finds it missing meanwhile.
func Link(target, path string) error {
	next := filepath.Join(filepath.Dir(path), tempPrefix+filepath.Base(path))
	_ = os.Remove(next) // A crash may have left it.
	if err := os.Symlink(target, next); err != nil {
		return err
	}
	return os.Rename(next, path)
}
