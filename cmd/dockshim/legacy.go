//go:build linux

package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/shim"
)

// meaningless are cri-dockerd's flags that change nothing here, each with the reason.
var meaningless = map[string]string{
	"ipv6-dual-stack":    "a pod gets every address that CNI gives it",
	"network-plugin-mtu": "set mtu in the CNI config",
	"hairpin-mode":       "set hairpinMode or promiscMode in the CNI config",
}

// legacyOptions keep cri-dockerd's command lines working. None shows in --help.
type legacyOptions struct {
	networkPlugin string
	logLevel      string
	buildInfo     bool

	config  *shim.Config
	logging *flag.FlagSet
}

func (l *legacyOptions) addFlags(to *pflag.FlagSet, config *shim.Config, logging *flag.FlagSet) {
	l.config, l.logging = config, logging
	flags := pflag.NewFlagSet("legacy", pflag.ContinueOnError)
	flags.StringVar(&config.CRIDockerdDir, "cri-dockerd-root-directory", "/var/lib/cri-dockerd", "")
	flags.StringVar(&l.networkPlugin, "network-plugin", "cni", "")
	flags.StringVar(&l.logLevel, "log-level", "info", "")
	flags.BoolVar(&l.buildInfo, "buildinfo", false, "")
	flags.Bool("ipv6-dual-stack", false, "")
	flags.Int32("network-plugin-mtu", 0, "")
	flags.String("hairpin-mode", "none", "")
	flags.VisitAll(func(f *pflag.Flag) { f.Hidden = true })
	to.AddFlagSet(flags)
}

func (l *legacyOptions) apply(flags *pflag.FlagSet) error {
	switch l.networkPlugin {
	case "cni":
	case "kubenet", "":
		return fmt.Errorf("--network-plugin=%q is not offered: use --network-plugin=cni, with a config for the bridge, "+
			"host-local and portmap plugins in %s", l.networkPlugin, l.config.CNIConfDir)
	default:
		return fmt.Errorf("--network-plugin=%q is unknown: use --network-plugin=cni", l.networkPlugin)
	}
	if err := l.setLogLevel(flags.Changed("v")); err != nil {
		return fmt.Errorf("--log-level: %w", err)
	}
	flags.Visit(func(f *pflag.Flag) {
		if reason, ok := meaningless[f.Name]; ok {
			klog.Warningf("--%s has no effect: %s", f.Name, reason)
		}
	})
	// To cri-dockerd, zero means the default.
	if l.config.DockerTimeout <= 0 {
		l.config.DockerTimeout = defaultDockerTimeout
	}
	return nil
}

func (l *legacyOptions) setLogLevel(hasVerbosity bool) error {
	quietBelow := func(severity string) error {
		klog.SetOutput(io.Discard)
		return errors.Join(l.logging.Set("logtostderr", "false"), l.logging.Set("stderrthreshold", severity))
	}
	switch strings.ToLower(l.logLevel) {
	case "trace", "debug":
		if !hasVerbosity {
			return l.logging.Set("v", "4")
		}
	case "info":
	case "warn", "warning":
		return quietBelow("WARNING")
	case "error":
		return quietBelow("ERROR")
	case "fatal", "panic":
		return quietBelow("FATAL")
	default:
		return fmt.Errorf("%q is not one of trace, debug, info, warn, error, fatal and panic", l.logLevel)
	}
	return nil
}
