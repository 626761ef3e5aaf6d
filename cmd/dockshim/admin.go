//go:build linux

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/dockshim/dockshim/internal/admin/doctor"
	"github.com/dockshim/dockshim/internal/admin/setup"
	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/feature/nri"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
)

// adminTimeout leaves the daemon's checks time to report a hang of their own.
const adminTimeout = 90 * time.Second

func newStatusCommand(o *options) *cobra.Command {
	command := &cobra.Command{Use: "status", Short: "Show the running daemon's Docker, pods and managed processes", Args: cobra.NoArgs}
	format := addFormatFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		reply, err := ask(command.Context(), o.daemonEndpoints(command), pb.AdminClient.Status, &pb.StatusRequest{})
		if err != nil {
			return err
		}
		return format.print(command, reply, doctor.StatusTable(reply))
	}
	return command
}

func newDoctorCommand(o *options) *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this node can run pods, and say how to fix it",
		Long: "Check that this node can run pods, and say how to fix it. The exit status is 1 if it cannot.\n\n" +
			"A running daemon makes the checks, with its own flags. If there is none, or flags for Docker,\n" +
			"CNI or pause containers are given here, this command makes them.",
		Args: cobra.NoArgs,
	}
	format := addFormatFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		hasOwnFlags := slices.ContainsFunc([]string{"config", "docker-endpoint", "pod-holder", "pod-infra-container-image", "cni-conf-dir", "cni-bin-dir", "pod-forwarding",
			"runtime-cni-conf-dirs", "cgroup-writable", "image-verifier-bin-dir"}, command.Flags().Changed)
		endpoints, flags := o.daemonEndpoints(command), command.Root().LocalFlags()
		_, settingsErr := o.readFiles(flags)
		o.chooseHolder(flags)
		findings := diagnose(command.Context(), o, endpoints, hasOwnFlags)
		if settingsErr != nil {
			findings = append(findings, &pb.Finding{Check: "settings", Level: pb.Finding_FAIL, Detail: settingsErr.Error(), Remedy: "fix that line, or dockshim will not start"})
		}
		if err := format.print(command, &pb.DoctorResponse{Findings: findings}, doctor.Table(findings)); err != nil {
			return err
		}
		if !doctor.PodsCanRun(findings) {
			return errors.New("pods cannot run on this node")
		}
		return nil
	}
	return command
}

func (o *options) adminConfig() doctor.Config {
	c := o.shim
	config := doctor.Config{
		Version: c.Version, DockerEndpoint: c.DockerEndpoint, PauseImage: c.PauseImage, AnyPauseVersion: c.AnyPauseVersion,
		CNIConfDir: c.CNIConfDir, CNIBinDirs: c.CNIBinDirs, CAdvisorRecords: c.CAdvisorRecords, PausePods: c.PausePods, NoMonitor: c.NoMonitor,
		StateDir: c.StateDir, PodForwarding: c.PodForwarding, Verifiers: c.Verifiers, RuntimeCNIConfDirs: c.RuntimeCNIConfDirs, CgroupWritable: c.CgroupWritable,
	}
	if o.nri.on {
		config.NRISocket = cmp.Or(o.nri.settings.Socket, nri.Defaults.Socket)
	}
	return config
}

func diagnose(ctx context.Context, o *options, endpoints []string, hasOwnFlags bool) []*pb.Finding {
	if hasOwnFlags {
		return doctor.Check(ctx, o.adminConfig())
	}
	reply, err := ask(ctx, endpoints, pb.AdminClient.Doctor, &pb.DoctorRequest{})
	if err != nil {
		return append(doctor.Check(ctx, o.adminConfig()), &pb.Finding{
			Check: "daemon", Level: pb.Finding_WARN, Detail: err.Error(),
			Remedy: "systemctl start dockshim; if it runs, be root and give its --container-runtime-endpoint",
		})
	}
	return append(reply.GetFindings(), &pb.Finding{Check: "daemon", Level: pb.Finding_OK, Detail: "running; these checks are its own"})
}

// socketLink leads to the socket of the daemon that started last, so that the subcommands need no flag.
const socketLink = "/run/dockshim/socket"

func linkSocket(socket string) error {
	path, err := filepath.Abs(socket)
	if err != nil {
		return err
	}
	return records.Link(path, socketLink)
}

// daemonEndpoints are the places to look for a daemon. cri-dockerd's socket is none: a call there may start it.
func (o *options) daemonEndpoints(command *cobra.Command) []string {
	if command.Flags().Changed("container-runtime-endpoint") {
		return []string{o.endpoint}
	}
	return []string{setup.DefaultSocket, socketLink}
}

// ask makes one call to the admin API at the first endpoint that has it. An error is about the first endpoint.
func ask[Request, Reply any](ctx context.Context, endpoints []string,
	method func(pb.AdminClient, context.Context, *Request, ...grpc.CallOption) (*Reply, error), request *Request,
) (reply *Reply, firstErr error) {
	for _, endpoint := range endpoints {
		reply, err := askAt(ctx, endpoint, method, request)
		if err == nil {
			return reply, nil
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return nil, firstErr
}

func askAt[Request, Reply any](ctx context.Context, endpoint string,
	method func(pb.AdminClient, context.Context, *Request, ...grpc.CallOption) (*Reply, error), request *Request,
) (*Reply, error) {
	socket := strings.TrimPrefix(endpoint, "unix://")
	if strings.Contains(socket, "://") {
		return nil, fmt.Errorf("--container-runtime-endpoint=%s: give the socket's path, as in unix:///run/dockshim.sock", endpoint)
	}
	conn, err := calls.Dial(socket)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	reply, err := method(pb.NewAdminClient(conn), ctx, request)
	if err != nil {
		return nil, fmt.Errorf("no dockshim answers at %s: %s", socket, status.Convert(err).Message())
	}
	return reply, nil
}

// format is the value of --output.
type format struct{ choice }

func addFormatFlag(command *cobra.Command) *format {
	f := &format{choose("format", "table", "json")}
	command.Flags().VarP(f, "output", "o", "table or json")
	return f
}

func (f *format) print(command *cobra.Command, reply proto.Message, table string) error {
	if f.value == "table" {
		_, err := fmt.Fprint(command.OutOrStdout(), table)
		return err
	}
	data, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(reply)
	if err != nil {
		return err
	}
	// protojson varies its own spacing on purpose.
	encoder := json.NewEncoder(command.OutOrStdout())
	encoder.SetIndent("", "  ")
	return encoder.Encode(json.RawMessage(data))
}
