//go:build linux

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dockshim/dockshim/cri"
	"github.com/dockshim/dockshim/internal/admin/setup"
	"github.com/dockshim/dockshim/internal/docker"
	"github.com/dockshim/dockshim/internal/host/records"
)

func newSetupCommand(o *options, daemon *cobra.Command) *cobra.Command {
	command := &cobra.Command{
		Use:   "setup",
		Short: "Install and start dockshim on this node",
		Long: "Install and start dockshim on this node, and set Docker and crictl up for it. No container restarts.\n" +
			"It replaces cri-dockerd, or copies the images of a kubelet that uses containerd. dockshim reset undoes it.\n\n" +
			"Any of the daemon's flags can be given, and is saved in " + setup.ConfigFile + ".",
		Args: cobra.NoArgs,
	}
	dryRun := command.Flags().Bool("dry-run", false, "Only show the plan")
	yes := command.Flags().BoolP("yes", "y", false, "Don't ask before changing another program's file")
	takeFlagsOf(daemon, command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		if os.Geteuid() != 0 {
			return errors.New("setup needs root: run it with sudo")
		} else if command.Flags().Changed("config") {
			return errors.New("--config: the service reads " + setup.ConfigFile + ", so put the file there")
		}
		// A terminal that goes away must not leave a swap half done.
		ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGHUP, syscall.SIGPIPE)
		defer stop()
		unlock, err := records.LockSetup()
		if err != nil {
			return err
		}
		defer unlock()
		plan, err := o.planSetup(ctx, command, daemon)
		if err != nil {
			return err
		}
		plan.Print()
		if *dryRun {
			return nil
		} else if plan.ChangesOthersFiles() && !*yes && !agrees(ctx, command) {
			return errors.New("nothing was changed: answer y, or add --yes")
		}
		return plan.Apply(ctx)
	}
	return command
}

// planSetup gathers the daemon's settings. Setup's own flags come first, then those of the files, and then cri-dockerd's.
func (o *options) planSetup(ctx context.Context, command, daemon *cobra.Command) (*setup.Plan, error) {
	flags := daemon.LocalFlags()
	unsaved := changed(flags)
	for _, name := range unsaved {
		if err := o.check(name); err != nil {
			return nil, fmt.Errorf("--%s: %w", name, err)
		}
	}
	if _, err := o.readFiles(flags); err != nil {
		return nil, err
	}
	wanted := setup.Options{Out: command.OutOrStdout()}
	if flags.Changed("container-runtime-endpoint") {
		socket, _ := cri.SocketPath(o.endpoint) // It has been checked.
		wanted.Socket = absolute(socket)
	}
	journal, err := setup.ReadJournal()
	if err != nil {
		return nil, err
	}
	systemd, err := setup.ConnectSystemd(ctx)
	if err != nil {
		return nil, err
	}
	if wanted.CRIDockerd, err = setup.FindCRIDockerd(ctx, systemd, journal, o.shim.DockerEndpoint); err != nil {
		return nil, err
	}
	if old := wanted.CRIDockerd; old != nil {
		before := changed(flags)
		if err := o.inherit(flags, old.Flags); err != nil {
			return nil, err
		} else if !old.IsDockshim { // Otherwise the same unit goes on passing them.
			unsaved = append(unsaved, slices.DeleteFunc(changed(flags), func(name string) bool { return slices.Contains(before, name) })...)
		}
	}
	o.chooseHolder(flags)
	o.legacy.mendTimeout()
	wanted.Daemon, wanted.Settings = o.adminConfig(), valuesToSave(flags, unsaved)
	wanted.Daemon.StateDir = absolute(o.shim.StateDir)
	if wanted.Engine, err = docker.New(o.shim.DockerEndpoint, o.shim.DockerTimeout, nil); err != nil {
		return nil, err
	}
	return setup.NewPlan(ctx, journal, systemd, wanted)
}

// inherit takes cri-dockerd's flags, but for its endpoint, which may be one that only its unit has.
func (o *options) inherit(flags *pflag.FlagSet, words []string) error {
	settings, err := parseFlags(flags, words, "cri-dockerd's command line")
	if err == nil {
		_, err = o.apply(flags, slices.DeleteFunc(settings, func(s setting) bool { return s.name == "container-runtime-endpoint" }))
	}
	return err
}

func changed(flags *pflag.FlagSet) (names []string) {
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Changed {
			names = append(names, f.Name)
		}
	})
	return names
}

// valuesToSave returns the flags' values in JSON. It leaves out those that change nothing, and the endpoint, which is the socket unit's.
func valuesToSave(flags *pflag.FlagSet, names []string) map[string]string {
	values := map[string]string{}
	for _, name := range names {
		if meaningless[name] != "" || name == "network-plugin" || name == "container-runtime-endpoint" || slices.Contains(commandsOnly, name) {
			continue
		}
		// The service runs in another working folder.
		isPath := slices.ContainsFunc([]string{"-dir", "-directory", "-file", "-socket"}, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
		whole := func(text string) string {
			if isPath {
				return absolute(text)
			}
			return text
		}
		var encoded []byte
		switch value := flags.Lookup(name).Value; value.Type() {
		case "bool", "level":
			encoded = []byte(value.String())
		case "stringSlice":
			items := []string{}
			for _, item := range value.(pflag.SliceValue).GetSlice() {
				items = append(items, whole(item))
			}
			encoded, _ = json.Marshal(items)
		default:
			encoded, _ = json.Marshal(whole(value.String()))
		}
		values[name] = string(encoded)
	}
	return values
}

// agrees takes anything but a yes for a no, the end of the input too.
func agrees(ctx context.Context, command *cobra.Command) bool {
	fmt.Fprint(command.OutOrStdout(), "Go ahead? [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(command.InOrStdin()).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}
