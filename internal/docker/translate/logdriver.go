package translate

import (
	"maps"
	"strings"

	"github.com/docker/docker/api/types/container"
)

// Where a monitor writes a container's log, Docker gets only a copy. That goes to the log driver that Docker's other containers have.

// SendsLogsAway is true of a driver that may need a server, and so may fail a start.
func SendsLogsAway(driver string) bool {
	return driver != "json-file" && driver != "local" && driver != "none"
}

// IsLogDriverFailure goes by the text, as nothing else tells it. If that changes, such starts just go on failing.
func IsLogDriverFailure(start error) bool {
	return start != nil && strings.Contains(start.Error(), "logging driver")
}

// WithDockersLogDriver takes a spec from ContainerSpec. The local driver stands in for one that is broken, or keeps nothing.
func (s Spec) WithDockersLogDriver(driver string, broken bool) Spec {
	host := *s.Host
	// The kubelet doesn't count Docker's files against the pod, and no copier needs the older ones.
	host.LogConfig.Config = maps.Clone(host.LogConfig.Config)
	host.LogConfig.Config["max-file"] = "2"
	if driver == "json-file" {
		host.LogConfig.Type = driver
	} else if SendsLogsAway(driver) && !broken {
		host.LogConfig = container.LogConfig{}
	}
	s.Host = &host
	return s
}
