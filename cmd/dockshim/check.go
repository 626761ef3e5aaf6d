//go:build linux

package main

import (
	"errors"
	"net"
	"time"

	"github.com/dockshim/dockshim/cri"
	"github.com/dockshim/dockshim/internal/core/image"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/docker/logcopy"
	"github.com/dockshim/dockshim/internal/feature/nri"
	"github.com/dockshim/dockshim/internal/feature/stream"
	"github.com/dockshim/dockshim/internal/feature/tracing"
	"github.com/dockshim/dockshim/internal/host/blockio"
	"github.com/dockshim/dockshim/internal/host/network"
	"github.com/dockshim/dockshim/runtimecm"
)

// check asks the part that takes a flag whether it would refuse the value, while the line that it came from is still known.
func (o *options) check(flag string) (err error) {
	switch c := o.shim; flag {
	case "container-runtime-endpoint":
		_, err = cri.SocketPath(o.endpoint)
	case "docker-endpoint":
		_, err = docker.New(c.DockerEndpoint, time.Second, nil)
	case "docker-log-size":
		_, err = logcopy.DriverOptions(c.DockerLogSize)
	case "pod-cidr":
		_, err = network.ParseCIDRs(c.PodCIDR)
	case "runtime-cni-conf-dirs":
		_, err = network.ParseHandlerDirs(c.RuntimeCNIConfDirs)
	case "blockio-config-file":
		_, err = blockio.Load(c.BlockIO)
	case "pod-infra-container-image":
		err = image.CheckPatterns(c.PauseImage)
	case "pinned-images":
		err = image.CheckPatterns(c.PinnedImages...)
	case "unverified-images":
		err = image.CheckPatterns(c.UnverifiedImages...)
	case "otlp-endpoint":
		err = tracing.Config{Endpoint: o.monitoring.tracing.Endpoint}.Check()
	case "otlp-protocol":
		err = tracing.Config{Protocol: o.monitoring.tracing.Protocol}.Check()
	case "per-verifier-timeout":
		err = notNegative(c.Verifiers.Timeout)
	case "streaming-bind-addr":
		_, err = stream.ResolveAddress(c.StreamingAddr)
	case "runtime-cgroups":
		_, err = runtimecm.New(runtimecm.Config{Cgroup: o.manager.Cgroup})
	case "runtime-cgroups-memory-limit":
		_, err = runtimecm.New(o.manager)
	case "metrics-bind-addr":
		_, err = net.ResolveTCPAddr("tcp", httpAddress(o.monitoring.metricsAddr))
	case "pprof-bind-addr":
		_, err = net.ResolveTCPAddr("tcp", httpAddress(o.monitoring.pprofAddr))
	case "metrics-web-config-file":
		err = o.monitoring.checkWebConfig()
	case "nri-reject":
		err = nri.CheckRejections(o.nri.settings.Reject)
	case "nri-registration-timeout":
		err = notNegative(o.nri.settings.RegistrationTimeout)
	case "nri-request-timeout":
		err = notNegative(o.nri.settings.RequestTimeout)
	case "network-plugin":
		err = o.legacy.checkNetworkPlugin()
	case "log-level":
		_, err = o.legacy.threshold()
	}
	return err
}

func notNegative(timeout time.Duration) error {
	if timeout < 0 {
		return errors.New("it can't be negative")
	}
	return nil
}
