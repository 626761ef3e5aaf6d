//go:build integration

package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/client"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

const (
	// slack is how many times longer than promised a test waits, since its machine may be busy.
	slack = 8

	debugAddress = "127.0.0.1:9611"
)

// accounts are the files of an image on the fake Engine.
var accounts = map[string]string{"/etc/passwd": "root:x:0:0::/root:/bin/sh\n", "/etc/group": "root:x:0:\n"}

// An engine says which Docker a rig's dockshim talks to.
type engine string

const (
	direct  engine = "direct"  // the node's dockerd
	proxied engine = "proxied" // the same, through the rig's Injector
	fake    engine = "fake"
)

// A rig is a dockshim with folders of its own. Its Injector reaches CNI, and Docker unless that is direct.
type rig struct {
	*dockertest.Injector
	t                     *testing.T
	kind                  engine
	dir, stateDir, cniDir string
	flags                 []string
	cni                   *dockertest.CNI
	// fake is the Engine, if it isn't real.
	fake *dockertest.Engine
	// docker goes round the Injector of a real Engine.
	docker *client.Client
}

// needPause leaves a test to the run with pause containers. Pods on the fake Engine never get anything else.
func needPause(t *testing.T) {
	if !testnode.UsesPause() {
		t.Skip("this test runs with HOLDER=pause or plain")
	}
}

// needProcess leaves a test to the run with holder processes.
func needProcess(t *testing.T) {
	if testnode.UsesPause() {
		t.Skip("this test runs with HOLDER=process")
	}
}

// newRig starts dockshim. When the test ends it removes all pods as the kubelet would, and audits the node.
func newRig(t *testing.T, kind engine, flags ...string) *rig {
	t.Helper()
	r := prepareRig(t, kind, flags...)
	r.start()
	return r
}

func prepareRig(t *testing.T, kind engine, flags ...string) *rig {
	t.Helper()
	if kind == fake {
		needPause(t)
	}
	dir, err := os.MkdirTemp("/var/lib", "rig")
	testnode.Must(t, err)
	r := &rig{Injector: &dockertest.Injector{}, t: t, kind: kind, dir: dir, stateDir: dir + "/state", cniDir: dir + "/net.d"}
	r.cni = dockertest.NewCNI(t, r.Injector, dir, testnode.CNIBinDir)
	testnode.WriteFile(t, r.cniConfigFile(), testnode.CNIConfig)

	endpoint, observed := "unix://"+testnode.DockerSocket, "unix://"+testnode.DockerSocket
	switch kind {
	case direct:
	case proxied:
		endpoint = dockertest.NewProxy(t, r.Injector, dir, testnode.DockerSocket).Endpoint()
	case fake:
		r.fake = dockertest.New(t, dockertest.Options{Dir: dir, Processes: true})
		r.fake.Publish(testnode.Busybox, dockertest.Remote{Image: dockertest.Image{Files: accounts}})
		r.fake.Publish(testnode.Pause, dockertest.Remote{Image: dockertest.Image{User: "65535:65535"}})
		endpoint, observed = dockertest.NewProxy(t, r.Injector, dir, r.fake.Socket()).Endpoint(), r.fake.Endpoint()
	}
	// Every supported daemon speaks this version, so the client outlasts a swap.
	r.docker, err = client.NewClientWithOpts(client.WithHost(observed), client.WithVersion("1.41"))
	testnode.Must(t, err)
	r.flags = append([]string{
		"--docker-endpoint", endpoint, "--state-dir", r.stateDir, "--pod-infra-container-image", testnode.Pause,
		"--cni-conf-dir", r.cniDir, "--cni-bin-dir", r.cni.Dir, "--cni-cache-dir", dir + "/cni-cache",
	}, flags...)
	if kind == fake { // No trial could pass there.
		r.flags = append(r.flags, "--pod-monitor=false")
	} else if !testnode.UsesPause() {
		r.flags = append(r.flags, "--pod-holder=process")
	}

	logged := len(shimLog())
	t.Cleanup(func() {
		defer func() { node.Shim.Stop(t) }()
		r.Reset()
		if !node.Shim.Running() {
			node.Shim.Start(t, r.flags...)
		}
		r.clear(t)
		if log := shimLog()[logged:]; strings.Contains(log, "goroutine ") || strings.Contains(log, "panic") {
			t.Errorf("dockshim panicked:\n%s", log)
		}
	})
	return r
}

func shimLog() string {
	log, _ := os.ReadFile("/var/log/dockshim.log") // it is absent before the first start
	return string(log)
}

func (r *rig) cniConfigFile() string { return filepath.Join(r.cniDir, "10-pods.conflist") }

func (r *rig) start() {
	r.t.Helper()
	node.Shim.Start(r.t, r.flags...)
	node.Pull(r.t, testnode.Busybox)
	if r.kind == proxied && !testnode.UsesPlain() { // The trial must not meet a fault that is meant for a pod.
		awaitTrial(r.t)
	}
}

// awaitTrial waits until this run of dockshim has tried the wrapper.
func awaitTrial(t *testing.T) {
	t.Helper()
	testnode.Within(t, testnode.Timeout/4, func() error {
		return testnode.Is("whether the trial has passed", strings.Contains(node.Shim.Log(), "Pods get monitors"), true)
	})
}

// crash kills dockshim with SIGKILL and starts it again.
func (r *rig) crash() {
	r.t.Helper()
	node.Shim.Kill(r.t)
	r.start()
}

// clear removes every pod, with ids taken from the lists alone, and then finds nothing left.
func (r *rig) clear(t *testing.T) {
	t.Helper()
	retry(t, func(ctx context.Context) error { return removePods(ctx, nil) })
	testnode.Within(t, testnode.Timeout/4, func() error {
		sandboxes, containers, err := list(context.Background(), nil)
		if err == nil && len(sandboxes)+len(containers) > 0 {
			// As the kubelet's next round of garbage collection would.
			err = errors.Join(fmt.Errorf("still listed: %v %v", sandboxes, containers), removePods(context.Background(), nil))
		}
		return errors.Join(err, r.audit())
	})
}

// check waits until the audit of the node finds nothing wrong.
func (r *rig) check(t *testing.T) {
	t.Helper()
	testnode.Within(t, testnode.Timeout/4, r.audit)
}

// retry repeats a step of the kubelet's until it succeeds.
func retry(t *testing.T, step func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testnode.Timeout)
	defer cancel()
	testnode.Within(t, testnode.Timeout/2, func() error { return step(ctx) })
}

// within waits for something that is promised within a limit, and logs how long it took.
func within(t *testing.T, promised time.Duration, what string, check func() error) {
	t.Helper()
	began := time.Now()
	if testnode.GuestIsNode() { // Emulation says nothing of speed.
		testnode.Eventually(t, check)
		return
	}
	testnode.Within(t, slack*promised, check)
	t.Logf("%s after %v (promised: %v)", what, time.Since(began).Round(time.Millisecond), promised)
}

func notReady() error {
	if node.Ready() == nil {
		return errors.New("the runtime says that it is ready")
	}
	return nil
}

func sandboxIs(id string, want runtimeapi.PodSandboxState) func() error {
	return func() error {
		ctx := context.Background()
		status, err := node.Runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: id})
		sandboxes, _, listErr := list(ctx, nil)
		if err := errors.Join(err, listErr); err != nil {
			return err
		}
		listed := slices.ContainsFunc(sandboxes, func(s *runtimeapi.PodSandbox) bool { return s.GetId() == id && s.GetState() == want })
		if got := status.GetStatus().GetState(); got != want || !listed {
			return fmt.Errorf("sandbox %.12s is %v, want %v (listed as such: %v)", id, got, want, listed)
		}
		return nil
	}
}

// gone stands for a container that is no longer listed.
const gone runtimeapi.ContainerState = -1

func containerIs(id string, want runtimeapi.ContainerState) func() error {
	return func() error {
		_, containers, err := list(context.Background(), nil)
		got := gone
		if at := slices.IndexFunc(containers, func(c *runtimeapi.Container) bool { return c.GetId() == id }); at >= 0 {
			got = containers[at].GetState()
		}
		if err == nil && got != want {
			err = fmt.Errorf("container %.12s is %v, want %v", id, got, want)
		}
		return err
	}
}

func containerStatus(t *testing.T, id string) *runtimeapi.ContainerStatus {
	t.Helper()
	reply, err := node.Runtime.ContainerStatus(t.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: id})
	testnode.Must(t, err)
	return reply.GetStatus()
}

func awaitHit(t *testing.T, fault *dockertest.Injection) {
	t.Helper()
	select {
	case <-fault.Hit():
	case <-time.After(testnode.Timeout):
		t.Fatal("the fault never struck")
	}
}

// errorOf drops the reply of a call.
func errorOf[T any](_ T, err error) error { return err }
