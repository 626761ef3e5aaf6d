//go:build linux

package main

import (
	"github.com/spf13/cobra"

	"github.com/dockshim/dockshim/internal/feature/nri"
)

// nriOptions are the settings for NRI plugins.
type nriOptions struct {
	on       bool
	settings nri.Config
}

func (o *nriOptions) addFlags(command *cobra.Command) {
	flags := command.PersistentFlags()
	flags.BoolVar(&o.on, "nri", true, "Let NRI plugins see and adjust pods")
	flags.StringVar(&o.settings.Socket, "nri-socket", nri.Defaults.Socket, "The socket at which plugins connect, unless another runtime serves it")

	flags = command.Flags()
	flags.StringVar(&o.settings.PluginDir, "nri-plugin-dir", nri.Defaults.PluginDir, "The folder of the plugins that dockshim starts itself")
	flags.StringVar(&o.settings.PluginConfigDir, "nri-plugin-config-dir", nri.Defaults.PluginConfigDir, "The folder of those plugins' config files")
	flags.DurationVar(&o.settings.RegistrationTimeout, "nri-registration-timeout", nri.Defaults.RegistrationTimeout, "The time that a new plugin has to register")
	flags.DurationVar(&o.settings.RequestTimeout, "nri-request-timeout", nri.Defaults.RequestTimeout, "The time that a plugin has to answer, before it is disconnected")
	flags.BoolVar(&o.settings.Validate, "nri-validator", false, "Turn on NRI's default validator, so that a pod's annotation can require plugins")
	flags.StringSliceVar(&o.settings.Reject, "nri-reject", nil,
		"Have the validator refuse these adjustments: hooks, namespaces, sysctls, default-seccomp, custom-seccomp or unconfined-seccomp")
	flags.StringSliceVar(&o.settings.RequiredPlugins, "nri-required-plugins", nil, "Have the validator refuse each container while one of these plugins is not connected")
	flags.StringVar(&o.settings.ToleranceAnnotation, "nri-tolerance-annotation", "", "The pod annotation that lets a container do without the required plugins")
}
