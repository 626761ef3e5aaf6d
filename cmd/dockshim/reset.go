//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dockshim/dockshim/internal/admin/reset"
	"github.com/dockshim/dockshim/internal/docker"
	pb "github.com/dockshim/dockshim/proto"
	"github.com/dockshim/dockshim/shim"
)

func newResetCommand(o *options, daemon *cobra.Command) *cobra.Command {
	command := &cobra.Command{
		Use:   "reset",
		Short: "Remove all that dockshim has made on this node",
		Long: "Remove all that dockshim has made on this node: pods, their containers, network namespaces and addresses,\n" +
			"its firewall rules and its own records. Images and log files stay. Drain the node and stop dockshim first.\n\n" +
			"It uses the Docker and the folders of the daemon that started last. Any of the daemon's flags can be given to name others.",
		Args: cobra.NoArgs,
	}
	force := command.Flags().Bool("force", false, "Kill the pods that still run")
	dryRun := command.Flags().Bool("dry-run", false, "Only list what would be removed")
	daemon.LocalNonPersistentFlags().VisitAll(func(f *pflag.Flag) {
		quiet := *f
		quiet.Hidden = true
		command.Flags().AddFlag(&quiet)
	})
	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx, out := command.Context(), command.OutOrStdout()
		if err := recallFlags(&o.shim, command.Flags()); err != nil {
			return err
		}
		engine, err := docker.New(o.shim.DockerEndpoint, o.shim.DockerTimeout, nil)
		if err != nil {
			return err
		}
		node := reset.NewNode(engine, absolute(o.shim.StateDir))
		found, err := node.Survey(ctx)
		if err != nil {
			return err
		} else if *dryRun || len(found.Lines()) == 0 {
			return printInventory(out, "Would remove", found)
		}
		if _, err := ask(ctx, o.daemonEndpoints(command), pb.AdminClient.Status, &pb.StatusRequest{}); err == nil {
			return errors.New("dockshim is running: stop it first, with systemctl stop dockshim.socket dockshim")
		} else if running := found.Running(); len(running) > 0 && !*force {
			return fmt.Errorf("these pods still run: %q. Drain the node, or add --force to kill them", running)
		}
		lock, err := claimNode(o.shim.DockerEndpoint)
		if err != nil {
			return err
		}
		defer lock.Close()
		if err := removePods(ctx, o.shim); err != nil {
			return err
		} else if err := node.RemoveRest(ctx); err != nil {
			return err
		}
		if left, err := node.Survey(ctx); err != nil {
			return err
		} else if lines := left.Lines(); len(lines) > 0 {
			return fmt.Errorf("still here: %s", strings.Join(lines, "; "))
		}
		return printInventory(out, "Removed", found)
	}
	return command
}

// removePods runs the runtime for a moment, with no socket, wrapper, plugins or firewall rules, so that each pod has its usual teardown.
func removePods(ctx context.Context, config shim.Config) error {
	config.StreamingAddr, config.PodForwarding = "127.0.0.1", false
	runtime, err := shim.New(config)
	if err != nil {
		return err
	}
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	ended := make(chan error)
	go func() { ended <- runtime.Run(background) }()
	err = runtime.RemovePods(ctx)
	stop()
	return errors.Join(err, <-ended)
}

func printInventory(out io.Writer, verb string, found *reset.Inventory) error {
	text := "dockshim has nothing on this node."
	if lines := found.Lines(); len(lines) > 0 {
		text = verb + ":\n  " + strings.Join(lines, "\n  ")
	}
	_, err := fmt.Fprintln(out, text)
	return err
}
