package docker

import (
	"cmp"
	"encoding/json"

	"github.com/docker/docker/api/types/system"

	"github.com/dockshim/dockshim/internal/host/proc"
	"github.com/dockshim/dockshim/internal/host/textfile"
)

// ConfigFile is where dockerd looks by default.
const ConfigFile = "/etc/docker/daemon.json"

// configuredShim looks in daemon.json for the runtimeType of a runtime, which the API leaves out. It returns "" if that doesn't tell.
func configuredShim(dockerdPID int, runtime string) string {
	text, err := textfile.Read(cmp.Or(proc.ArgsOf(dockerdPID).Flag("config-file"), ConfigFile))
	var config struct {
		Runtimes map[string]system.Runtime `json:"runtimes"`
	}
	if err != nil || json.Unmarshal(text, &config) != nil {
		return ""
	}
	return config.Runtimes[runtime].Type
}
