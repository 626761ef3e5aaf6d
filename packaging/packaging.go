// Package packaging holds the files that every kind of install shares, and the scripts that make the packages.
package packaging

import (
	"bytes"
	_ "embed"
	"path"
)

var (
	//go:embed dockshim.tmpfiles
	tmpfiles []byte
	//go:embed dockshim.socket
	socket []byte
	//go:embed dockshim.service
	service []byte
)

// File is one to install.
type File struct {
	Path    string
	Content []byte
}

// SystemdFiles are those of a dockshim whose programs are in PREFIX/bin.
func SystemdFiles(prefix string) []File {
	file := func(name string, content []byte) File {
		return File{path.Join(prefix, "lib", name), bytes.ReplaceAll(content, []byte("/usr/bin/"), []byte(prefix+"/bin/"))}
	}
	return []File{file("tmpfiles.d/dockshim.conf", tmpfiles), file("systemd/system/dockshim.socket", socket), file("systemd/system/dockshim.service", service)}
}
