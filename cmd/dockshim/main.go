//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/feature/cadvisor"
)

func main() {
	cadvisor.CaretakerMain()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := newCommand().ExecuteContext(ctx)
	stop()
	klog.Flush()
	if err != nil {
		fmt.Fprintln(os.Stderr, "dockshim:", err)
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	var o options
	command := &cobra.Command{
		Use:           "dockshim",
		Short:         "A Kubernetes CRI runtime over Docker Engine",
		Long:          "dockshim serves the Kubernetes container runtime interface on a unix socket, and runs pods on Docker Engine.",
		Version:       describeVersion(),
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRun: func(command *cobra.Command, _ []string) {
			o.chooseHolder(command.Flags())
		},
		RunE: func(command *cobra.Command, _ []string) error {
			if o.legacy.buildInfo {
				_, err := fmt.Fprint(command.OutOrStdout(), describeBuild())
				return err
			}
			if err := o.legacy.apply(command.Flags()); err != nil {
				return err
			}
			return serve(command.Context(), &o)
		},
	}
	command.SetVersionTemplate("dockshim {{.Version}}\n")
	o.addFlags(command)
	command.AddCommand(newStatusCommand(&o), newDoctorCommand(&o), newResetCommand(&o, command))
	return command
}
