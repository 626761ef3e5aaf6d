//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/internal/admin/setup"
	"github.com/dockshim/dockshim/internal/feature/cadvisor"
)

func main() {
	cadvisor.CaretakerMain()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := newCommand(filepath.Base(os.Args[0])).ExecuteContext(ctx)
	stop()
	klog.Flush()
	if err != nil {
		fmt.Fprintln(os.Stderr, "dockshim:", err)
		os.Exit(1)
	}
}

// criDockerd is the name under which dockshim has that program's defaults, for the installers that expect it.
const criDockerd = "cri-dockerd"

func newCommand(name string) *cobra.Command {
	var o options
	command := &cobra.Command{
		Use:           "dockshim",
		Short:         "A Kubernetes CRI runtime over Docker Engine",
		Long:          "dockshim serves the Kubernetes container runtime interface on a unix socket, and runs pods on Docker Engine.",
		Version:       describeVersion(),
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(command *cobra.Command, _ []string) error {
			if o.legacy.buildInfo {
				_, err := fmt.Fprint(command.OutOrStdout(), describeBuild())
				return err
			}
			surviveHangups()
			if err := o.settle(command.Flags()); err != nil {
				return err
			}
			return serve(command.Context(), &o)
		},
	}
	socket := setup.DefaultSocket
	if name == criDockerd {
		socket, command.Use, command.Version = setup.CRIDockerdSocket, criDockerd, describeAsCRIDockerd()
	}
	command.SetVersionTemplate("{{.Name}} {{.Version}}\n")
	o.addFlags(command, socket)
	command.AddCommand(newSetupCommand(&o, command), newStatusCommand(&o), newDoctorCommand(&o), newResetCommand(&o, command))
	return command
}

// takeFlagsOf lets a subcommand be given the daemon's flags, which its help leaves out.
func takeFlagsOf(daemon, command *cobra.Command) {
	own := daemon.LocalNonPersistentFlags()
	own.VisitAll(func(f *pflag.Flag) {
		quiet := *f
		quiet.Hidden = true
		command.Flags().AddFlag(&quiet)
	})
	command.PreRun = func(*cobra.Command, []string) {
		own.VisitAll(func(f *pflag.Flag) { f.Changed = command.Flags().Changed(f.Name) })
	}
}
