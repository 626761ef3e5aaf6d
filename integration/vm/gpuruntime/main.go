//go:build integration

// Command gpuruntime stands in for NVIDIA's container runtime in its legacy mode. It is runc with a
// prestart hook, which replaces the container's device filter with one that allows one more device.
// As with NVIDIA's hook, neither runc nor systemd learns of that device.
package main

import (
	"encoding/json"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/opencontainers/cgroups"
	_ "github.com/opencontainers/cgroups/devices" // lets the manager set device filters
	devices "github.com/opencontainers/cgroups/devices/config"
	"github.com/opencontainers/cgroups/fs2"
	"github.com/opencontainers/runtime-spec/specs-go"
)

const hookArgument = "prestart"

// gpu is /dev/loop-control, which Docker doesn't allow by itself and which is harmless to open.
var gpu = devices.Rule{Type: devices.CharDevice, Major: 10, Minor: 237, Permissions: "rwm", Allow: true}

func main() {
	if slices.Equal(os.Args[1:], []string{hookArgument}) {
		grant()
		return
	}
	if at := slices.Index(os.Args, "--bundle"); at >= 0 && slices.Contains(os.Args, "create") {
		addHook(os.Args[at+1])
	}
	runc, err := exec.LookPath("runc")
	must(err)
	must(syscall.Exec(runc, append([]string{runc}, os.Args[1:]...), os.Environ()))
}

func addHook(bundle string) {
	self, err := os.Executable()
	must(err)
	spec := readSpec(bundle)
	if spec.Hooks == nil {
		spec.Hooks = &specs.Hooks{}
	}
	//nolint:staticcheck // NVIDIA uses this deprecated kind of hook.
	spec.Hooks.Prestart = append(spec.Hooks.Prestart, specs.Hook{Path: self, Args: []string{self, hookArgument}})
	text, err := json.Marshal(spec)
	must(err)
	must(os.WriteFile(filepath.Join(bundle, "config.json"), text, 0o600))
}

func readSpec(bundle string) (spec specs.Spec) {
	text, err := os.ReadFile(filepath.Join(bundle, "config.json"))
	must(err)
	must(json.Unmarshal(text, &spec))
	return spec
}

func grant() {
	var state specs.State
	must(json.NewDecoder(os.Stdin).Decode(&state))
	paths, err := cgroups.ParseCgroupFile("/proc/" + strconv.Itoa(state.Pid) + "/cgroup")
	must(err)
	rules := []*devices.Rule{&gpu}
	for _, major := range []int64{1, 5, 136} { // /dev/null and its kin, and terminals
		rules = append(rules, &devices.Rule{Type: devices.CharDevice, Major: major, Minor: devices.Wildcard, Permissions: "rwm", Allow: true})
	}
	manager, err := fs2.NewManager(&cgroups.Cgroup{}, fs2.UnifiedMountpoint+paths[""])
	must(err)
	must(manager.Set(&cgroups.Resources{Devices: rules}))
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
