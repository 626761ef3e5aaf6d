package records

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// nextTo names the file in which a new version is made. The name is fixed, so that the next try clears up after a crash.
func nextTo(path string) string {
	return filepath.Join(filepath.Dir(path), tempPrefix+filepath.Base(path)+".next")
}

// Link makes path a symbolic link to target in one step, so that nobody finds it missing meanwhile.
func Link(target, path string) error {
	_ = os.Remove(nextTo(path))
	if err := os.Symlink(target, nextTo(path)); err != nil {
		return err
	}
	return os.Rename(nextTo(path), path)
}

// WriteFile replaces a file whole, even a program that is running. When it returns, the file survives a power cut.
func WriteFile(path string, content []byte, mode fs.FileMode) error {
	return writeFile(path, content, mode, -1, -1)
}

// RewriteFile is WriteFile for someone else's file. It keeps its mode and owner, and a link keeps leading to it.
func RewriteFile(path string, content []byte) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return WriteFile(path, content, 0o644)
	} else if err != nil {
		return err
	} else if path, err = filepath.EvalSymlinks(path); err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	return writeFile(path, content, info.Mode(), int(owner.Uid), int(owner.Gid))
}

func writeFile(path string, content []byte, mode fs.FileMode, uid, gid int) error {
	_ = os.Remove(nextTo(path))
	next, err := os.OpenFile(nextTo(path), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = next.Write(content)
	if err = errors.Join(err, next.Chown(uid, gid), next.Chmod(mode), next.Sync(), next.Close()); err == nil {
		err = os.Rename(next.Name(), path)
	}
	if err != nil {
		_ = os.Remove(next.Name())
		return err
	}
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// RemoveFile removes a file or an empty folder, if there is one, with what a crash in WriteFile has left of it.
func RemoveFile(path string) error {
	_ = os.Remove(nextTo(path))
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
