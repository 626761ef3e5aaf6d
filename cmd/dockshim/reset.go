//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dockshim/dockshim/internal/admin/reset"
	"github.com/dockshim/dockshim/internal/admin/setup"
	"github.com/dockshim/dockshim/internal/admin/takeover"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
	"github.com/dockshim/dockshim/shim"
)

func newResetCommand(o *options, daemon *cobra.Command) *cobra.Command {
	command := &cobra.Command{
		Use:   "reset",
		Short: "Remove all that dockshim has made on this node",
		Long: "Remove all that dockshim has made on this node: pods, their containers, network namespaces and addresses,\n" +
			"its firewall rules and its own records. Images and log files stay. Drain the node first.\n\n" +
			"It undoes dockshim setup too. A dockshim that was started in another way must be stopped first.\n\n" +
			"It uses the Docker and the folders of the daemon that started last. Any of the daemon's flags can be given to name others.",
		Args: cobra.NoArgs,
	}
	r := resetter{options: o, command: command}
	command.Flags().BoolVar(&r.force, "force", false, "Kill the pods that still run")
	command.Flags().BoolVar(&r.dryRun, "dry-run", false, "Only list what would be removed")
	takeFlagsOf(daemon, command)
	command.RunE = func(command *cobra.Command, _ []string) error { return r.run(command.Context()) }
	return command
}

// resetter is one run of the subcommand.
type resetter struct {
	options       *options
	command       *cobra.Command
	force, dryRun bool
}

func (r *resetter) run(ctx context.Context) error {
	if err := r.options.recallFlags(r.command.Root().LocalFlags()); err != nil {
		return err
	}
	config := r.options.shim
	engine, err := docker.New(config.DockerEndpoint, config.DockerTimeout, nil)
	if err != nil {
		return err
	}
	journal, err := setup.ReadJournal()
	if err != nil {
		return err
	}
	node, found := reset.NewNode(engine, absolute(config.StateDir)), &reset.Inventory{}
	// After a setup that was killed before the end of its swap, the pods are still cri-dockerd's.
	if theirs := journal.MidSwap() || journal.Found() && takeover.Running(config.DockerEndpoint) != 0; !theirs {
		if found, err = node.Survey(ctx); err != nil {
			return err
		}
	}
	lines := append(found.Lines(), journal.Lines()...)
	if r.dryRun || len(lines) == 0 {
		return printInventory(r.command.OutOrStdout(), "Would remove", lines)
	}
	if err := r.remove(ctx, node, found, journal); err != nil {
		return err
	}
	return printInventory(r.command.OutOrStdout(), "Removed", lines)
}

func (r *resetter) remove(ctx context.Context, node reset.Node, found *reset.Inventory, journal *setup.Journal) error {
	if !journal.StartedDockshim() {
		if _, err := ask(ctx, r.options.daemonEndpoints(r.command), pb.AdminClient.Status, &pb.StatusRequest{}); err == nil {
			return errors.New("dockshim is running: stop it first, with systemctl stop dockshim.socket dockshim")
		}
	}
	if err := r.spare(found); err != nil {
		return err
	}
	unlock, err := records.LockSetup()
	if err != nil {
		return err
	}
	defer unlock()
	var systemd *setup.Systemd
	if journal.Found() {
		if systemd, err = setup.ConnectSystemd(ctx); err != nil {
			return err
		} else if err := journal.StopDockshim(ctx, systemd); err != nil {
			return err
		}
	}
	if len(found.Lines()) > 0 {
		if err := r.clear(ctx, node); err != nil {
			return err
		}
	}
	return journal.Undo(ctx, systemd)
}

func (r *resetter) spare(found *reset.Inventory) error {
	if running := found.Running(); len(running) > 0 && !r.force {
		return fmt.Errorf("these pods still run: %q. Drain the node, or add --force to kill them", running)
	}
	return nil
}

// clear removes what the daemon has made.
func (r *resetter) clear(ctx context.Context, node reset.Node) error {
	lock, err := claimNode(r.options.shim.DockerEndpoint)
	if err != nil {
		return err
	}
	defer lock.Close()
	// The daemon may have made a pod before it stopped.
	if found, err := node.Survey(ctx); err != nil {
		return err
	} else if err := r.spare(found); err != nil {
		return err
	}
	if err := removePods(ctx, r.options.shim); err != nil {
		return err
	} else if err := node.RemoveRest(ctx); err != nil {
		return err
	}
	left, err := node.Survey(ctx)
	if err == nil && len(left.Lines()) > 0 {
		return fmt.Errorf("still here: %s", strings.Join(left.Lines(), "; "))
	}
	return err
}

// removePods runs the runtime for a moment, with no socket, wrapper, plugins or firewall rules, so that each pod has its usual teardown.
func removePods(ctx context.Context, config shim.Config) error {
	config.StreamingAddr, config.PodForwarding, config.CAdvisorRecords, config.OnlyRemoves = "127.0.0.1", false, false, true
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

func printInventory(out io.Writer, verb string, lines []string) error {
	text := "dockshim has nothing on this node."
	if len(lines) > 0 {
		text = verb + ":\n  " + strings.Join(lines, "\n  ")
	}
	_, err := fmt.Fprintln(out, text)
	return err
}
