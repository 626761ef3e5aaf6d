package setup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/admin/doctor"
	"github.com/dockshim/dockshim/internal/admin/takeover"
	"github.com/dockshim/dockshim/internal/calls"
	"github.com/dockshim/dockshim/internal/docker/translate"
	pb "github.com/dockshim/dockshim/proto"
)

// The swap keeps the kubelet away until dockshim has passed its checks. Until then dockshim has only read
// cri-dockerd's pods, so cri-dockerd can have them back as they were.

// importTimeout is how long dockshim may take to show cri-dockerd's pods.
const importTimeout = 30 * time.Second

func (p *Plan) planSwap(ctx context.Context) error {
	swap := p.journal.record.GetSwap()
	if old := p.options.CRIDockerd; old != nil {
		swap = &pb.Swap{Socket: old.socket, Units: append(slices.Clone(old.socketUnits), old.unit)}
		if err := p.judge(doctor.Check(ctx, p.options.Daemon)); err != nil {
			return fmt.Errorf("cri-dockerd stays, as with dockshim %w", err)
		}
	}
	stop := step{title: "Stop cri-dockerd, and keep systemd from starting it; its pods run on", foreign: true}
	for _, block := range blocks(swap) {
		stop.details = append(stop.details, block.path)
	}
	stop.do = func(ctx context.Context) error { return p.stopCRIDockerd(ctx, swap) }
	p.steps = append(p.steps, stop,
		step{title: "Start dockshim, and check the node and its pods; if that fails, put cri-dockerd back", do: p.tryDockshim},
		step{title: "Give dockshim the kubelet's socket, " + p.socket, details: []string{p.socketDropIn().path}, do: p.handOver})
	return nil
}

// blocks have systemd skip cri-dockerd's units. Unlike a mask, that lets a kubelet start whose unit requires them.
func blocks(swap *pb.Swap) (dropIns []ownFile) {
	for _, unit := range swap.GetUnits() {
		path := adminUnitDir + "/" + unit + ".d/replaced-by-dockshim.conf"
		text := "# From dockshim setup. dockshim reset removes it.\n[Unit]\nConditionPathExists=!" + path + "\n"
		dropIns = append(dropIns, ownFile{path, []byte(text), 0o644})
	}
	return dropIns
}

func (p *Plan) stopCRIDockerd(ctx context.Context, swap *pb.Swap) error {
	if err := p.journal.update(func(r *pb.SetupRecord) { r.Swap = swap }); err != nil {
		return err
	} else if err := p.journal.write(blocks(swap)...); err != nil {
		return err
	} else if err := p.systemd.reload(ctx); err != nil {
		return err
	}
	return p.systemd.stop(ctx, swap.GetUnits()...)
}

func (p *Plan) tryDockshim(ctx context.Context) error {
	if err := p.launch(ctx); err != nil {
		return err
	}
	own, err := p.systemd.describe(ctx, socketUnit)
	if err != nil {
		return err
	}
	findings, err := askDoctor(ctx, own.path)
	if err != nil {
		return err
	} else if err := p.judge(findings); err != nil {
		return err
	}
	return retry(ctx, importTimeout, func() error { return p.checkPods(ctx, own.path) })
}

// checkPods fails for a running pod that the kubelet would replace if it asked dockshim now.
func (p *Plan) checkPods(ctx context.Context, socket string) error {
	pauses, err := p.options.Engine.ListContainers(ctx, translate.TypeLabel+"="+translate.SandboxType)
	if err != nil {
		return err
	}
	conn, err := calls.Dial(socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, pause := range pauses {
		if pause.State != "running" {
			continue
		}
		details, err := p.options.Engine.InspectContainer(ctx, pause.ID)
		if err != nil && !errdefs.IsNotFound(err) {
			return err
		} else if err != nil || takeover.Describe(details).GetSandbox() == nil {
			continue
		}
		reply, err := runtimeapi.NewRuntimeServiceClient(conn).PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: pause.ID})
		if err == nil {
			err = checkPod(reply.GetStatus())
		}
		if err != nil {
			return fmt.Errorf("the pod of the container %s would restart: %w", details.Name[1:], err)
		}
	}
	return nil
}

func checkPod(pod *runtimeapi.PodSandboxStatus) error {
	if pod.GetState() != runtimeapi.PodSandboxState_SANDBOX_READY {
		return errors.New("dockshim finds it not ready")
	} else if pod.GetNetwork().GetIp() == "" && pod.GetLinux().GetNamespaces().GetOptions().GetNetwork() != runtimeapi.NamespaceMode_NODE {
		return errors.New("dockshim finds no address for it")
	}
	return nil
}

// handOver is the point of no return: the kubelet may now make pods that cri-dockerd can't run.
func (p *Plan) handOver(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	if err := p.journal.update(func(r *pb.SetupRecord) { r.Swap.HandedOver = true }); err != nil {
		return err
	}
	return p.restart(ctx, p.socketDropIn())
}

// putBack ends a swap that has failed, or was interrupted.
func (p *Plan) putBack(ctx context.Context, cause error) error {
	ctx = context.WithoutCancel(ctx)
	p.say("Putting cri-dockerd back")
	err := p.journal.StopDockshim(ctx, p.systemd)
	if err == nil {
		err = p.journal.Undo(ctx, p.systemd)
	}
	if err != nil {
		return fmt.Errorf("%w\nand cri-dockerd could not be put back: %w", cause, err)
	}
	return fmt.Errorf("%w\ncri-dockerd is back, with its pods", cause)
}
