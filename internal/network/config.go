package network

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/utils"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var configExtensions = []string{".conf", ".conflist", ".json"}

// Status describes the CNI config in force.
type Status struct {
	// File and Name are empty when there is none.
	File, Name string
	// Problem names each file that was passed over, with the cause. It is set whenever File isn't.
	Problem error

	list *libcni.NetworkConfigList
}

// Ready reports whether a pod can be given a network.
func (s Status) Ready() bool { return s.list != nil }

// Status reads the config folder, which is cheaper than watching it and never stale. The first
// good file by name is in force. While that file is broken, as when half written, what it last
// held stays in force.
func (n *Network) Status() Status {
	dir, last := n.options.ConfDir, n.lastGood.get()
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		last.Problem = err
		return last
	}
	var problems []error
	for _, entry := range entries {
		name := entry.Name()
		// Editors keep locks and drafts in hidden files.
		if entry.IsDir() || strings.HasPrefix(name, ".") || !slices.Contains(configExtensions, filepath.Ext(name)) {
			continue
		}
		path := filepath.Join(dir, name)
		list, err := n.readConfig(path)
		if err == nil {
			n.lastGood.set(path, list)
			return Status{File: path, Name: list.Name, Problem: errors.Join(problems...), list: list}
		}
		problems = append(problems, fmt.Errorf("%s: %w", path, err))
		if path == last.File {
			last.Problem = errors.Join(problems...)
			return last
		}
	}
	return Status{Problem: cmp.Or(errors.Join(problems...), fmt.Errorf("no CNI config in %s", dir))}
}

func (n *Network) readConfig(path string) (*libcni.NetworkConfigList, error) {
	file, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	list, err := parseConfig(file)
	if err != nil {
		return nil, err
	}
	for _, plugin := range list.Plugins {
		for _, program := range []string{plugin.Network.Type, plugin.Network.IPAM.Type} {
			if _, err := invoke.FindInPath(program, n.options.BinDirs); err != nil && program != "" {
				return nil, err
			}
		}
	}
	return list, nil
}

// parseConfig takes a list of plugins or a single one, whatever the file is called.
func parseConfig(file []byte) (*libcni.NetworkConfigList, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file)
	if err != nil {
		return nil, err
	}
	var shape struct {
		Version string            `json:"cniVersion"`
		Name    string            `json:"name"`
		Plugins []json.RawMessage `json:"plugins"`
	}
	if err := json.Unmarshal(text, &shape); err != nil {
		return nil, err
	}
	if err := utils.ValidateNetworkName(shape.Name); err != nil {
		return nil, err
	}
	if shape.Plugins == nil {
		shape.Plugins = []json.RawMessage{text}
		if text, err = json.Marshal(shape); err != nil {
			return nil, err
		}
	}
	return libcni.NetworkConfFromBytes(text)
}
