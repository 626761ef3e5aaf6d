package setup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/admin/doctor"
	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/host/network"
	pb "github.com/dockshim/dockshim/proto"
)

// readyTimeout leaves time for a trial that hangs, and for doctor's own checks.
const readyTimeout = 3 * time.Minute

// retry returns the last error of a check that has failed for so long.
func retry(ctx context.Context, patience time.Duration, check func() error) error {
	for deadline := time.Now().Add(patience); ; {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		} else if !calls.Sleep(ctx, 200*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
}

// diagnose asks the daemon, where setup has started one.
func (p *Plan) diagnose(ctx context.Context) ([]*pb.Finding, error) {
	if p.systemd == nil {
		return doctor.Check(ctx, p.options.Daemon), nil
	}
	return askDoctor(ctx, p.socket)
}

// askDoctor first waits until the runtime is ready, since it is still trying Docker's runtimes before that.
func askDoctor(ctx context.Context, socket string) ([]*pb.Finding, error) {
	conn, err := calls.Dial(socket)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*readyTimeout)
	defer cancel()
	err = retry(ctx, readyTimeout, func() error {
		reply, err := runtimeapi.NewRuntimeServiceClient(conn).Status(ctx, &runtimeapi.StatusRequest{})
		for _, condition := range reply.GetStatus().GetConditions() {
			if condition.GetType() == runtimeapi.RuntimeReady && !condition.GetStatus() {
				return errors.New(condition.GetMessage())
			}
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("dockshim is not ready at %s: %w", socket, err)
	}
	reply, err := pb.NewAdminClient(conn).Doctor(ctx, &pb.DoctorRequest{})
	return reply.GetFindings(), err
}

// judge passes a node that only lacks a pod network, which the cluster's add-on brings later.
func (p *Plan) judge(findings []*pb.Finding) error {
	var failures []string
	for _, f := range findings {
		if f.GetLevel() == pb.Finding_FAIL && !p.awaitsAddOn(f) {
			failures = append(failures, f.GetCheck()+": "+f.GetDetail()+"\n  to fix: "+f.GetRemedy())
		}
	}
	if len(failures) == 0 {
		return nil
	}
	return errors.New("pods could not run on this node:\n" + strings.Join(failures, "\n"))
}

func (p *Plan) awaitsAddOn(f *pb.Finding) bool {
	return f.GetCheck() == doctor.CNICheck && f.GetLevel() == pb.Finding_FAIL && !network.HasConfig(p.options.Daemon.CNIConfDir)
}

// advise ends with the one flag that the kubelet needs.
func (p *Plan) advise(findings []*pb.Finding) {
	endpoint := "unix://" + p.socket
	if slices.ContainsFunc(findings, p.awaitsAddOn) {
		p.say("The CNI check passes once the cluster has a network add-on.")
	}
	if p.systemd == nil {
		p.say("systemd does not run here, so have your supervisor run:\n  %s --container-runtime-endpoint=%s", p.program, endpoint)
	}
	switch k := p.kubelet; {
	case k.endpoint == "":
		p.say("kubeadm init and kubeadm join need --cri-socket=%s. A kubelet of your own needs:", endpoint)
	case sameSocket(k.endpoint, p.socket):
		p.say("The kubelet needs no change. It has:")
	default:
		p.say("The kubelet still uses %s. To switch, with this node's name for NODE:\n  %s\nThat gives the kubelet:",
			k.endpoint, strings.Join(k.switchCommands(endpoint), "\n  "))
	}
	p.say("  --container-runtime-endpoint=%s", endpoint)
}
