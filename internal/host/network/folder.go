package network

import (
	"fmt"
	"path/filepath"
	"strings"
)

// folder is one folder of CNI configs. A node has one for all pods, and may have another for each RuntimeClass handler.
type folder struct {
	dir      string
	plugins  binDirs
	lastGood lastGood
}

// binDirs are the folders of CNI's plugins.
type binDirs []string

// ParseHandlerDirs takes items of the form HANDLER=FOLDER.
func ParseHandlerDirs(items []string) (map[string]string, error) {
	dirs := map[string]string{}
	for _, item := range items {
		handler, dir, _ := strings.Cut(item, "=")
		if handler == "" || strings.Contains(handler, "/") || !filepath.IsAbs(dir) {
			return nil, fmt.Errorf("%q is not a handler's name and an absolute path, such as runsc=/etc/cni/runsc.d", item)
		} else if dirs[handler] != "" {
			return nil, fmt.Errorf("the handler %q has two folders", handler)
		}
		dirs[handler] = dir
	}
	return dirs, nil
}

// folderOf never falls back on the usual folder because a handler's own is empty or broken. That network may enforce other policies.
func (n *Network) folderOf(handler string) *folder {
	if f := n.folders[handler]; f != nil {
		return f
	}
	return n.folders[""]
}

// Status describes the config in force for pods whose handler has no folder of its own.
func (n *Network) Status() Status { return n.StatusFor("") }

// StatusFor does so for one handler.
func (n *Network) StatusFor(handler string) Status { return n.folderOf(handler).status() }
