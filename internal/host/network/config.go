package network

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/utils"

	"github.com/dockshim/dockshim/internal/host/textfile"
)

// unfinishedError marks a fault that an installer passes through on its way: a file that is half
// written, or a plugin that is not copied yet.
type unfinishedError struct{ error }

// Status describes the CNI config in force.
type Status struct {
	// File and Name are empty when there is none.
	File, Name string
	// Problem says why the first file is not in force. It is set whenever File isn't.
	Problem error

	list *libcni.NetworkConfigList
}

// Ready reports whether a pod can be given a network.
func (s Status) Ready() bool { return s.list != nil }

// status reads the folder, which is cheaper than watching it and never stale.
//
// The first file by name is in force. A fault in it never hands pods to the next file, whose network
// may enforce none of their policies. While it is unfinished, the last good config stays in force.
func (f *folder) status() Status {
	last := f.lastGood.get()
	files, err := f.networkFiles()
	if err != nil {
		last.Problem = err
		return last
	} else if len(files) == 0 {
		return Status{Problem: fmt.Errorf("no CNI config in %s", f.dir)}
	}
	first := f.load(files[0])
	if !errors.As(first.Problem, new(unfinishedError)) || !slices.Contains(files, last.File) {
		return first
	}
	if last.File != files[0] {
		if edited := f.load(last.File); edited.Ready() {
			last = edited
		}
	}
	last.Problem = first.Problem
	return last
}

func (f *folder) load(path string) Status {
	list, err := readConfig(path)
	if err == nil {
		err = f.plugins.findPlugins(list)
	}
	if err != nil {
		return Status{Problem: fmt.Errorf("%s: %w", path, err)}
	}
	f.lastGood.set(path, list)
	return Status{File: path, Name: list.Name, list: list}
}

// findPlugins looks only for the programs that we run. What a plugin runs in turn, as for its IPAM, is its own affair.
func (dirs binDirs) findPlugins(list *libcni.NetworkConfigList) error {
	for _, plugin := range list.Plugins {
		if _, err := invoke.FindInPath(plugin.Network.Type, dirs); err != nil {
			return unfinishedError{err}
		}
	}
	return nil
}

// MissingIPAM names the IPAM types of a config that are no program. Some plugins serve theirs themselves.
func (n *Network) MissingIPAM(status Status) []string {
	return binDirs(n.options.BinDirs).missing(ipamTypes(status.list))
}

func ipamTypes(list *libcni.NetworkConfigList) (types []string) {
	for _, plugin := range list.Plugins {
		if ipam := plugin.Network.IPAM.Type; ipam != "" {
			types = append(types, ipam)
		}
	}
	return types
}

func (dirs binDirs) missing(plugins []string) (missing []string) {
	for _, plugin := range plugins {
		if _, err := invoke.FindInPath(plugin, dirs); err != nil {
			missing = append(missing, plugin)
		}
	}
	return missing
}

// HasConfig reports whether a folder has any network's config, usable or not.
func HasConfig(dir string) bool {
	files, err := (&folder{dir: dir}).networkFiles()
	return len(files) > 0 || err != nil
}

func (f *folder) networkFiles() ([]string, error) {
	return configFiles(f.dir, ".conf", ".conflist", ".json")
}

// configFiles lists a folder's files by name, without the hidden ones in which editors keep locks and drafts.
func configFiles(dir string, extensions ...string) ([]string, error) {
	files, err := libcni.ConfFiles(dir, extensions)
	return slices.DeleteFunc(files, func(path string) bool { return strings.HasPrefix(filepath.Base(path), ".") }), err
}

func readJSON(path string) (json.RawMessage, error) {
	var document json.RawMessage
	text, err := textfile.Read(path)
	if err == nil {
		err = json.Unmarshal(text, &document)
	}
	if err != nil {
		return nil, unfinishedError{err}
	}
	return document, nil
}

// readConfig takes a list of plugins or a single one, whatever the file is called. The list's Bytes
// hold all of its plugins, so that a DEL needs no file.
func readConfig(path string) (*libcni.NetworkConfigList, error) {
	text, err := readJSON(path)
	if err != nil {
		return nil, err
	}
	var keys map[string]json.RawMessage
	if err := json.Unmarshal(text, &keys); err != nil {
		return nil, errors.New("not a JSON object")
	}
	var list *libcni.NetworkConfigList
	if plugin, notOne := libcni.NetworkPluginConfFromBytes(text); notOne == nil && (filepath.Ext(path) != ".conflist" || keys["plugins"] == nil) {
		list, err = libcni.ConfListFromConf(plugin) //nolint:staticcheck // Single plugins are deprecated, but still in use.
	} else {
		list, err = readList(filepath.Dir(path), text, keys)
	}
	if err != nil {
		return nil, err
	}
	if err := utils.ValidateNetworkName(list.Name); err != nil {
		return nil, err
	}
	return list, nil
}

// readList appends the plugins that are dropped in beside a list, in a folder named after its network.
func readList(dir string, text []byte, keys map[string]json.RawMessage) (*libcni.NetworkConfigList, error) {
	list, err := libcni.NetworkConfFromBytes(text)
	if err != nil || list.LoadOnlyInlinedPlugins {
		return list, err
	}
	dropIns, err := configFiles(filepath.Join(dir, list.Name), ".conf")
	switch {
	case err != nil:
		return nil, err
	case len(dropIns) == 0 && len(list.Plugins) == 0:
		return nil, errors.New(`no plugins: it has neither a "plugins" nor a "type" key, in lower case`)
	case len(dropIns) == 0:
		return list, nil
	}
	var plugins []json.RawMessage
	for _, plugin := range list.Plugins {
		plugins = append(plugins, plugin.Bytes)
	}
	for _, path := range dropIns {
		plugin, err := readJSON(path)
		if err == nil {
			_, err = libcni.NetworkPluginConfFromBytes(plugin)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		plugins = append(plugins, plugin)
	}
	if keys["plugins"], err = json.Marshal(plugins); err != nil {
		return nil, err
	}
	if text, err = json.Marshal(keys); err != nil {
		return nil, err
	}
	return libcni.NetworkConfFromBytes(text)
}
