package docker

import (
	"encoding/json"
	"strings"

	"github.com/docker/docker/api/types/system"
	"github.com/prometheus/procfs"

	"github.com/dockshim/dockshim/internal/host/textfile"
)

const defaultConfigFile = "/etc/docker/daemon.json"

// configuredShim looks in daemon.json for the runtimeType of a runtime, which the API leaves out. It returns "" if that doesn't tell.
func configuredShim(dockerdPID int, runtime string) string {
	var args []string
	if process, err := procfs.NewProc(dockerdPID); err == nil {
		args, _ = process.CmdLine()
	}
	text, err := textfile.Read(configFile(args))
	var config struct {
		Runtimes map[string]system.Runtime `json:"runtimes"`
	}
	if err != nil || json.Unmarshal(text, &config) != nil {
		return ""
	}
	return config.Runtimes[runtime].Type
}

// configFile takes dockerd's command line.
func configFile(args []string) string {
	for i, arg := range args {
		if path, found := strings.CutPrefix(arg, "--config-file="); found {
			return path
		} else if arg == "--config-file" && i+1 < len(args) {
			return args[i+1]
		}
	}
	return defaultConfigFile
}
