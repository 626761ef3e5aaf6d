//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/cri"
	"github.com/dockshim/dockshim/internal/feature/metrics"
	"github.com/dockshim/dockshim/internal/feature/tracing"
	"github.com/dockshim/dockshim/internal/host/cgroup"
	"github.com/dockshim/dockshim/runtimecm"
	"github.com/dockshim/dockshim/shim"
)

// monitoring is the two HTTP endpoints, and tracing. Each is off, and costs nothing, without its address.
type monitoring struct {
	metricsAddr, pprofAddr string
	webConfig              string // of the metrics endpoint
	calls                  *metrics.Calls
	pulls                  *metrics.Pulls
	tracing                tracing.Config
}

// observe has a Shim time its calls, and returns the observer for the calls that it serves.
func (m *monitoring) observe(config *shim.Config) cri.Observer {
	if m.metricsAddr == "" {
		return nil
	}
	m.calls, m.pulls = metrics.NewCalls(), metrics.NewPulls()
	config.ObserveDocker, config.ObserveCNI, config.ObservePull = m.calls.Docker, m.calls.CNI, m.pulls.Begin
	return m.calls.RPC
}

// start binds the addresses at once, and serves them among loops until ctx ends.
func (m *monitoring) start(ctx context.Context, loops *errgroup.Group, runtime *shim.Shim, manager *runtimecm.Manager) error {
	serve := func(flag, address string, handler http.Handler, webConfig string) error {
		address = httpAddress(address)
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return fmt.Errorf("--%s: %w", flag, err)
		}
		klog.InfoS("Serving HTTP", "flag", flag, "address", listener.Addr(), "tls", webConfig != "")
		if webConfig == "" && !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
			klog.Warningf("--%s=%s is open to the network, with no TLS or authentication; a bare port binds loopback", flag, address)
		}
		loops.Go(func() error { return metrics.Serve(ctx, listener, handler, webConfig) })
		return nil
	}
	if err := m.checkWebConfig(); err != nil {
		return err
	}
	if m.metricsAddr != "" {
		cgroups, err := cgroup.Detect()
		if err != nil {
			return err
		}
		sources := metrics.Sources{Calls: m.calls, Pulls: m.pulls, Samples: runtime.Samples, Report: runtime.Report, RuntimeCgroup: manager.Cgroup, Cgroups: cgroups}
		if err := serve("metrics-bind-addr", m.metricsAddr, metrics.Handler(sources), m.webConfig); err != nil {
			return err
		}
	}
	if m.pprofAddr != "" {
		return serve("pprof-bind-addr", m.pprofAddr, metrics.Profiles(), "")
	}
	return nil
}

// httpAddress takes a bare port for one of loopback. :PORT means every address, as it does in other programs.
func httpAddress(address string) string {
	if _, err := strconv.Atoi(address); err == nil {
		return "127.0.0.1:" + address
	}
	return address
}

func (m *monitoring) checkWebConfig() error {
	if m.webConfig == "" {
		return nil
	} else if m.metricsAddr == "" {
		return errors.New("--metrics-web-config-file needs --metrics-bind-addr")
	} else if err := metrics.CheckWebConfig(m.webConfig); err != nil {
		return fmt.Errorf("--metrics-web-config-file %s: %w", m.webConfig, err)
	}
	return nil
}
