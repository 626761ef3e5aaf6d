//go:build linux

package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/dockshim/dockshim/cri"
	"github.com/dockshim/dockshim/internal/admin/doctor"
	"github.com/dockshim/dockshim/internal/admin/takeover"
	"github.com/dockshim/dockshim/internal/feature/tracing"
	"github.com/dockshim/dockshim/internal/host/records"
	pb "github.com/dockshim/dockshim/proto"
	"github.com/dockshim/dockshim/runtimecm"
	"github.com/dockshim/dockshim/shim"
)

// startTimeout is how long callers are kept waiting for a Docker that has accepted our connection but is
// still starting, or for the first trial of its runtimes. After that they are told that it is not ready.
const startTimeout = 4 * time.Second

// claimNode keeps every other dockshim off the node until the file is closed. It fails beside another runtime.
func claimNode(dockerEndpoint string) (*os.File, error) {
	if err := takeover.CheckStopped(dockerEndpoint); err != nil {
		return nil, err
	}
	return records.LockNode()
}

// surviveHangups is for the units that send SIGHUP as a reload. An ignored signal would be ignored by our children too.
func surviveHangups() {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		for range hangups {
			klog.InfoS("Nothing to reload: settings are read at the start, and a restart harms no pod")
		}
	}()
}

// lowerOOMScore is for the units that don't. Without CAP_SYS_RESOURCE it fails, and doctor says so.
func lowerOOMScore() {
	const file, lowest = "/proc/self/oom_score_adj", "-1000\n"
	if score, _ := os.ReadFile(file); string(score) != lowest {
		_ = os.WriteFile(file, []byte("-999"), 0)
	}
}

// serve runs the daemon until ctx ends.
func serve(ctx context.Context, o *options) error {
	started := keepMemorySmall(o.monitoring.pprofAddr != "")
	if o.failSwapOn {
		if err := runtimecm.CheckSwapOff(); err != nil {
			return err
		}
	}
	o.manager.DockerEndpoint = o.shim.DockerEndpoint
	manager, err := runtimecm.New(o.manager)
	if err != nil {
		return err
	}
	// Nothing on the node is changed before this.
	lock, err := claimNode(o.shim.DockerEndpoint)
	if err != nil {
		return err
	}
	defer lock.Close()
	listener, err := cri.Listen(ctx, o.endpoint)
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := linkSocket(listener.Addr().String()); err != nil {
		klog.ErrorS(err, "Cannot tell status and doctor where the socket is")
	}
	lowerOOMScore()
	if o.nri.on {
		o.shim.NRI = &o.nri.settings
	}
	o.shim.Version = describeVersion()
	observer := o.monitoring.observe(&o.shim)
	traced, stopTracing, err := tracing.Start(ctx, o.monitoring.tracing, o.shim.Version)
	if err != nil {
		return err
	}
	defer stopTracing()
	runtime, err := shim.New(o.shim)
	if err != nil {
		return err
	}
	if err := storeFlags(o.shim); err != nil {
		klog.ErrorS(err, "Cannot store the flags, so dockshim reset must be given them")
	}
	server := cri.NewServer(observer, traced...)
	runtime.Register(server)
	checked := o.adminConfig()
	checked.Trial, checked.NRIHealth = runtime.Trial, runtime.NRIHealth
	pb.RegisterAdminServer(server, doctor.NewService(checked, runtime.Report, manager))

	// The background work outlasts the server, as the calls that are draining rely on it.
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	defer stopBackground()
	loops, ctx := errgroup.WithContext(ctx)
	if err := o.monitoring.start(ctx, loops, runtime, manager); err != nil {
		return err
	}
	loops.Go(func() error { return runtime.Run(background) })
	loops.Go(func() error {
		manager.Run(ctx)
		return nil
	})
	loops.Go(func() error {
		defer stopBackground()
		select {
		case <-runtime.Started():
		case <-time.After(startTimeout):
		case <-ctx.Done():
			return nil
		}
		klog.InfoS("Serving CRI", "endpoint", o.endpoint, "version", o.shim.Version)
		if _, err := daemon.SdNotify(true, daemon.SdNotifyReady); err != nil {
			klog.ErrorS(err, "Cannot tell systemd that we are ready")
		}
		go started()
		return server.Serve(ctx, listener)
	})
	return loops.Wait()
}
