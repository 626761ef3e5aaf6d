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
	if err := l.checkNetworkPlugin(); err != nil {
		return err
	}
	if err := l.setLogLevel(flags.Changed("v")); err != nil {
		return fmt.Errorf("--log-level: %w", err)
	}
	for _, name := range changed(flags) {
		if reason, ok := meaningless[name]; ok {
			klog.Warningf("--%s has no effect: %s", name, reason)
		}
	}
	l.mendTimeout()
	return nil
}

// mendTimeout follows cri-dockerd, to which zero means the default.
func (l *legacyOptions) mendTimeout() {
	if l.config.DockerTimeout <= 0 {
		l.config.DockerTimeout = defaultDockerTimeout
	}
}

func (l *legacyOptions) checkNetworkPlugin() error {
	switch l.networkPlugin {
	case "cni":
		return nil
	case "kubenet", "":
		return fmt.Errorf("--network-plugin=%q is not offered: use --network-plugin=cni, with a config for the bridge, "+
			"host-local and portmap plugins in %s", l.networkPlugin, l.config.CNIConfDir)
	}
	return fmt.Errorf("--network-plugin=%q is unknown: use --network-plugin=cni", l.networkPlugin)
}

// threshold is the least severe of klog's kinds of line that --log-level keeps, or DEBUG.
func (l *legacyOptions) threshold() (string, error) {
	switch strings.ToLower(l.logLevel) {
	case "trace", "debug":
		return "DEBUG", nil
	case "info":
		return "INFO", nil
	case "warn", "warning":
		return "WARNING", nil
	case "error":
		return "ERROR", nil
	case "fatal", "panic":
		return "FATAL", nil
	}
	return "", fmt.Errorf("%q is not one of trace, debug, info, warn, error, fatal and panic", l.logLevel)
}

func (l *legacyOptions) setLogLevel(hasVerbosity bool) error {
	switch threshold, err := l.threshold(); {
	case threshold == "DEBUG" && !hasVerbosity:
		return l.logging.Set("v", "4")
	case err != nil, threshold == "DEBUG", threshold == "INFO":
		return err
	default:
		klog.SetOutput(io.Discard)
		return errors.Join(l.logging.Set("logtostderr", "false"), l.logging.Set("stderrthreshold", threshold))
	}
}
