//go:build integration

package faults

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

// counting prints 1, 2, 3 and so on until it is stopped.
const counting = `trap 'exit 0' TERM; i=0; while :; do for j in 1 2 3 4 5; do echo $((i += 1)); done; sleep 0.2; done`

// wantWholeLog stops a container that counts, and finds each number in its log, once and in order, at least as far as Docker has them.
func wantWholeLog(t *testing.T, in instance) {
	t.Helper()
	testnode.Must(t, stopContainer(t.Context(), in.containerID))
	printed := strings.Split(testnode.Docker(t, "logs", in.containerID), "\n")
	testnode.Within(t, 30*time.Second, func() error {
		log, err := os.ReadFile(in.logPath)
		lines := slices.Collect(strings.Lines(string(log)))
		for i, line := range lines {
			if _, rest, _ := strings.Cut(line, " "); rest != fmt.Sprintln("stdout F", i+1) {
				return fmt.Errorf("line %d of %s is %q", i+1, in.logPath, line)
			}
		}
		// A monitor goes on logging when dockerd has been killed.
		if err == nil && (len(lines) < len(printed) || len(lines) > len(printed) && testnode.UsesPlain()) {
			err = fmt.Errorf("%s has %d lines of %d", in.logPath, len(lines), len(printed))
		}
		return err
	})
}

func isFree(ip string) error {
	if _, err := os.Stat(filepath.Join(testnode.CNILeaseDir, ip)); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is still leased", ip)
	}
	return nil
}

func TestKillsDuringChurn(t *testing.T) {
	r, random := newRig(t, direct), newRand(0)
	keepers := []*pod{newPod(t, counting), newPod(t, counting).onHostNetwork(), newPod(t, counting).withOwnUsers()}
	before := []instance{keepers[0].run(t), keepers[1].run(t), keepers[2].run(t)}

	var phases atomic.Int32
	var lastError atomic.Value
	var churners sync.WaitGroup
	churning, stop := context.WithCancel(t.Context())
	defer churners.Wait()
	defer stop()
	persist := func(step func(context.Context) error) {
		for err := step(t.Context()); err != nil && churning.Err() == nil; err = step(t.Context()) {
			lastError.Store(err.Error())
			time.Sleep(20 * time.Millisecond)
		}
		phases.Add(1)
	}
	for churner := range 2 {
		churners.Go(func() {
			for churning.Err() == nil {
				p := newPod(t, testnode.Idle)
				if churner == 0 {
					p.withOwnUsers()
				}
				persist(func(ctx context.Context) error { return errorOf(p.sync(ctx)) })
				persist(p.remove)
			}
		})
	}

	kills := scale(10, 200)
	for kill := range kills {
		born := time.Now()
		// Every other life lasts until a pod has come or gone, or a slow machine would see no pod through.
		for last := phases.Load(); kill%2 == 0 && phases.Load() == last; time.Sleep(10 * time.Millisecond) {
			if time.Since(born) > testnode.Timeout {
				t.Fatalf("the churn has stalled: %v", lastError.Load())
			}
		}
		time.Sleep(time.Duration(random.Int64N(int64(400 * time.Millisecond))))
		r.crash()
		for i, keeper := range keepers {
			keeper.stillIs(t, before[i])
		}
	}
	t.Logf("%d kills, while %d pods came and went", kills, phases.Load()/2)
	stop()
	churners.Wait()
	r.check(t)
	for _, in := range before {
		wantWholeLog(t, in)
	}
}

func TestSandboxIsNotReadyAfterAKillBeforeADD(t *testing.T) {
	r := newRig(t, fake)
	p := newPod(t, testnode.Idle)
	fault := r.Inject(dockertest.Fault{Route: dockertest.CNIAdd, Nth: 1, Do: dockertest.Hang})
	go func() { _, _ = p.runSandbox(t.Context(), 0) }()
	awaitHit(t, fault)
	r.crash()
	struck, _ := fault.Struck()
	testnode.Must(t, sandboxIs(struck.ID, unready)())
	// The plugin has outlived dockshim, and does its work late.
	fault.Lift()
	if in := p.run(t); in.sandboxID == struck.ID {
		t.Error("the sandbox was taken for a good one")
	}
}

func TestDELFollowsAnInterruptedADD(t *testing.T) {
	r := newRig(t, fake)
	for _, how := range []string{"cancel", "stop"} {
		p := newPod(t, testnode.Idle)
		slow := r.Inject(dockertest.Fault{Route: dockertest.CNIAddDone, Nth: 1, Do: dockertest.Hang})
		ctx, cancel := context.WithCancel(t.Context())
		var calls sync.WaitGroup
		calls.Go(func() { _, _ = p.runSandbox(ctx, 0) })
		awaitHit(t, slow)
		struck, _ := slow.Struck()
		if how == "stop" {
			calls.Go(func() {
				if err := stopSandbox(t.Context(), struck.ID); err != nil {
					t.Errorf("a stop during ADD: %v", err)
				}
			})
		} else {
			cancel()
		}
		time.Sleep(200 * time.Millisecond)
		slow.Lift()
		calls.Wait()
		cancel()
		testnode.Eventually(t, func() error {
			leases, _ := filepath.Glob(testnode.CNILeaseDir + "/[0-9]*")
			if len(leases) > 0 {
				return fmt.Errorf("after a %s, still leased: %v", how, leases)
			}
			return nil
		})
		r.wantDELMirrorsADD(t, struck.ID)
	}
}

// wantDELMirrorsADD checks that each plugin's last call was a DEL with all that its ADD had.
func (r *rig) wantDELMirrorsADD(t *testing.T, sandboxID string) {
	t.Helper()
	added, last := map[string]dockertest.CNICall{}, map[string]dockertest.CNICall{}
	for _, call := range r.cni.Calls(sandboxID) {
		last[call.Plugin] = call
		if call.Command == "ADD" {
			added[call.Plugin] = call
		}
	}
	if len(added) == 0 {
		t.Error("no ADD was recorded")
	}
	for plugin, add := range added {
		del := last[plugin]
		mappings := func(call dockertest.CNICall) bool { return strings.Contains(string(call.Config), `"hostPort"`) }
		if del.Command != "DEL" || del.NetNS != add.NetNS || !del.NetNSValid || del.Args != add.Args || mappings(del) != mappings(add) {
			t.Errorf("%s: after %+v\nthe last call was %+v", plugin, add, del)
		}
		if add.NetNS != "/run/netns/dockshim-"+sandboxID && add.NetNS != "/var/run/netns/dockshim-"+sandboxID {
			t.Errorf("%s was given the namespace %s", plugin, add.NetNS)
		}
	}
}

func TestHostPortIsReleasedAfterARestart(t *testing.T) {
	r := newRig(t, fake)
	p := newPod(t, testnode.Idle)
	port := p.sandbox.GetPortMappings()[0].GetHostPort()
	p.sandbox.PortMappings = []*runtimeapi.PortMapping{
		{ContainerPort: 80, HostPort: port, HostIp: testnode.Address}, {ContainerPort: 81, HostPort: port, HostIp: "127.0.0.1"},
	}
	first := p.run(t)
	node.Shim.Kill(t)
	// DEL must use the config of the ADD, not that of the day.
	testnode.WriteFile(t, r.cniConfigFile(), strings.Replace(testnode.CNIConfig, `{"portMappings": true}`, `{}`, 1))
	r.start()
	testnode.Must(t, p.remove(t.Context()))
	r.wantDELMirrorsADD(t, first.sandboxID)
	testnode.WriteFile(t, r.cniConfigFile(), testnode.CNIConfig)
	r.crash()
	second := p.run(t)
	rules := testnode.Command(t, "iptables-save", "-t", "nat")
	if strings.Count(rules, "--to-destination") != 2 || strings.Count(rules, "--to-destination "+second.ip+":") != 2 {
		t.Errorf("want one rule for each host address, both to %s:\n%s", second.ip, rules)
	}
}

func TestDockerdOutage(t *testing.T) {
	for _, liveRestore := range []bool{false, true} {
		t.Run(fmt.Sprint("live-restore=", liveRestore), func(t *testing.T) {
			// Only a containerd that outlives dockerd can keep an exit code for it.
			node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{Config: map[string]any{"live-restore": liveRestore}, SeparateContainerd: true})
			r := newRig(t, direct)
			for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
				survivor, quitter := newPod(t, counting), newPod(t, `trap 'exit 7' TERM; sleep 86400 & wait`).onHostNetwork()
				before, quitting := survivor.run(t), quitter.run(t)
				quitterDetails, err := r.docker.ContainerInspect(t.Context(), quitting.containerID)
				testnode.Must(t, err)

				node.Dockerd.Signal(t, signal)
				node.Dockerd.Wait(t)
				within(t, 5*time.Second, "not ready", notReady)
				_, _, err = list(t.Context(), nil)
				testnode.WantCode(t, err, codes.Unavailable)
				if liveRestore || signal == syscall.SIGKILL {
					testnode.Must(t, syscall.Kill(quitterDetails.State.Pid, syscall.SIGTERM))
				}
				node.Dockerd.Start(t)
				within(t, 5*time.Second, "ready again", node.Ready)

				within(t, time.Second, "the exit shows", containerIs(quitting.containerID, exited))
				if code := containerStatus(t, quitting.containerID).GetExitCode(); liveRestore && code != 7 {
					t.Errorf("%v: exit code %d, want 7", signal, code)
				}
				if liveRestore {
					survivor.stillIs(t, before)
				} else if after := survivor.run(t); !testnode.UsesPause() {
					testnode.Equal(t, "the sandbox, whose holder outlives dockerd", after.sandboxID+after.ip, before.sandboxID+before.ip)
					testnode.Equal(t, "whether the container is new", after.containerID != before.containerID, true)
				} else if after.sandboxID == before.sandboxID {
					t.Errorf("%v: the sandbox was still taken for ready", signal)
				} else {
					testnode.Must(t, isFree(before.ip))
				}
				r.check(t)
				wantWholeLog(t, before)
				r.clear(t)
			}
		})
	}
}

func TestFrozenDockerd(t *testing.T) {
	newRig(t, direct)
	p := newPod(t, testnode.Idle).onHostNetwork()
	before := p.run(t)
	node.Dockerd.Signal(t, syscall.SIGSTOP)
	defer node.Dockerd.Signal(t, syscall.SIGCONT)
	within(t, 5*time.Second, "not ready", notReady)
	node.Dockerd.Signal(t, syscall.SIGCONT)
	within(t, 5*time.Second, "ready again", node.Ready)
	p.stillIs(t, before)
}

func TestSwapOfDocker(t *testing.T) {
	// The two share overlay2, and so their containers.
	node.Dockerd.Use(t, testnode.Distro, testnode.DockerdOptions{})
	r := newRig(t, direct)
	p := newPod(t, testnode.Idle)
	in := p.run(t)
	for _, setup := range []testnode.Setup{testnode.Overlay2, testnode.Distro} {
		node.Dockerd.Setup = setup
		node.Dockerd.Restart(t)
		within(t, 5*time.Second, fmt.Sprint("ready on ", setup), node.Ready)
		testnode.Must(t, containerIs(in.containerID, exited)())
		in = p.run(t)
		testnode.Must(t, errorOf(execSync(t.Context(), in.containerID, "true")))
		r.check(t)
	}
}

func TestUpgradeOfDockerUnderRunningPods(t *testing.T) {
	node.Dockerd.Use(t, testnode.Distro, testnode.DockerdOptions{Config: map[string]any{"live-restore": true}})
	r := newRig(t, direct)
	p := newPod(t, testnode.Idle)
	before := p.run(t)
	// A second container keeps the old shim alive.
	testnode.Must(t, errorOf(p.sibling().syncContainer(t.Context(), before.sandboxID)))
	oldShim := testnode.ShimOf(t, before.containerID)
	node.Dockerd.Setup = testnode.Overlay2
	node.Dockerd.Restart(t)
	within(t, 5*time.Second, "ready", node.Ready)
	p.stillIs(t, before)

	testnode.Must(t, stopContainer(t.Context(), before.containerID))
	after := p.run(t)
	testnode.Equal(t, "the sandbox", after.sandboxID, before.sandboxID)
	testnode.Equal(t, "the new container is under the old shim", testnode.ShimOf(t, after.containerID) == oldShim, false)
	testnode.Must(t, errorOf(execSync(t.Context(), after.containerID, "true")))
	node.Dockerd.Restart(t)
	within(t, 5*time.Second, "ready again", node.Ready)
	p.stillIs(t, after)
	testnode.Must(t, errorOf(execSync(t.Context(), after.containerID, "true")))
	r.check(t)
}

func TestSwapForADisjointAPIRange(t *testing.T) {
	r := newRig(t, fake)
	for _, api := range [][2]string{{"1.12", "1.41"}, {"1.44", "1.56"}, {"1.12", "1.41"}} {
		r.fake.Down()
		within(t, 5*time.Second, "not ready", notReady)
		r.fake.SetAPI(api[0], api[1])
		testnode.Must(t, r.fake.Up())
		within(t, 5*time.Second, "ready again", node.Ready)
		newPod(t, testnode.Idle).onHostNetwork().run(t)
	}
}

func TestReboot(t *testing.T) {
	r := newRig(t, direct)
	pods := []*pod{newPod(t, counting).withOwnUsers(), newPod(t, counting).onHostNetwork()}
	before := []instance{pods[0].run(t), pods[1].run(t)}
	testnode.Must(t, errorOf(newPod(t, testnode.Idle).runSandbox(t.Context(), 0)))

	powerOff(t)
	// The services come up in any order.
	node.Shim.Launch(t, r.flags...)
	node.Dockerd.Start(t)
	testnode.Eventually(t, node.Ready)
	for i, in := range before {
		testnode.Must(t, errors.Join(sandboxIs(in.sandboxID, unready)(), containerIs(in.containerID, exited)()))
		wantWholeLog(t, in)
		pods[i].run(t)
	}
	testnode.Must(t, isFree(before[0].ip))
	r.check(t)
}

// powerOff takes from the node what a reboot would: processes, cgroups, mounts, /run and the kernel's network state.
func powerOff(t *testing.T) {
	node.Shim.Kill(t)
	node.Dockerd.Kill(t)
	testnode.Eventually(t, func() error {
		left := slices.DeleteFunc(processes(), process.isFixture)
		for _, p := range left {
			_ = syscall.Kill(p.pid, syscall.SIGKILL) // it may have ended
		}
		if len(left) > 0 {
			return fmt.Errorf("still running: %v", left)
		}
		return nil
	})
	for _, dir := range cgroupsWithIDs() {
		testnode.Eventually(t, func() error { return os.Remove(dir) })
	}
	for _, point := range slices.Backward(mountPoints(t)) {
		if strings.HasPrefix(point, "/run/") || strings.HasPrefix(point, "/var/lib/") {
			_ = syscall.Unmount(point, syscall.MNT_DETACH) // it may have gone with a peer
		}
	}
	testnode.Command(t, "find", "/run", "-xdev", "-mindepth", "1", "-delete")
	testnode.Command(t, "sh", "-ec", "iptables -t nat -F; iptables -t nat -X; ip link del cni0")
}
