package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/containernetworking/cni/libcni"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// The steps of a pod start, through CRI and bare.
var (
	criSteps  = []string{"RunPodSandbox", "CreateContainer", "StartContainer"}
	bareSteps = []string{"Docker: create the sandbox", "Docker: start the sandbox", "CNI: ADD", "Docker: create the container", "Docker: start the container"}
)

// burst is how many pods start at once: 20 of 110.
func burst(pods int) int { return max(pods*2/11, 2) }

// stopwatch gathers times by measure.
type stopwatch map[string][]time.Duration

func (w stopwatch) add(measure string, took time.Duration) { w[measure] = append(w[measure], took) }

// steps times calls one by one, and all together.
func (b *bench) steps(w stopwatch, whole string, names []string, calls ...func() error) {
	var sum time.Duration
	for i, call := range calls {
		took := b.timed(call)
		w.add(names[i], took)
		sum += took
	}
	w.add(whole, sum)
}

// lifecycle times the calls that go to Docker. dockshim and cri-dockerd differ there by less than a machine
// drifts between two runs, so they take turns on one dockerd, in dockshim's run, each frozen while the other works.
func (b *bench) lifecycle() {
	if b.run.runtime == criDockerd {
		return
	}
	players := []*bench{b}
	if b.run.runtime == dockshim && os.Getenv("CRI_DOCKERD") != "" {
		rival := newBench(b.T, b.node, run{criDockerd, b.run.store})
		rival.image, rival.standing = b.image, b.standing
		rival.startCRIDockerd()
		defer rival.daemon.Kill(b)
		players = append(players, rival)
	}
	giveTurn := func(player *bench) {
		for _, other := range players {
			if other != player {
				other.daemon.Signal(b, syscall.SIGSTOP)
			}
		}
		player.daemon.Signal(b, syscall.SIGCONT)
		time.Sleep(pause)
		testnode.Eventually(b, player.Ready)
	}
	compete := func(rounds int, play func(*bench, stopwatch)) {
		watches := map[*bench]stopwatch{}
		for _, player := range players {
			watches[player] = stopwatch{}
		}
		for range rounds {
			for _, player := range players {
				giveTurn(player)
				play(player, watches[player])
			}
		}
		for player, w := range watches {
			for measure, times := range w {
				player.saveTimes(measure, times)
			}
		}
	}
	compete(max(*pods*4/11, 2), (*bench).oneLife)
	compete(5, (*bench).startAtOnce)
	giveTurn(b)
}

// pause keeps what one step leaves to finish in the background out of the next one's time.
const pause = 100 * time.Millisecond

// oneLife starts a pod, runs commands in it and removes it.
func (b *bench) oneLife(w stopwatch) {
	p, before := b.newPod(), b.nodeCPU()
	b.steps(w, podStart, criSteps,
		func() error { return b.runSandbox(p) },
		func() (err error) { p.container, err = b.create(p, "server", idle...); return err },
		func() error { return b.start(p.container) })
	time.Sleep(pause)
	w.add(podStartCPU, b.nodeCPU()-before)

	for range 8 {
		w.add(execSync, b.timed(func() error {
			resp, err := b.Runtime.ExecSync(b.ctx, &runtimeapi.ExecSyncRequest{ContainerId: p.container, Cmd: []string{"true"}, Timeout: 60})
			if err == nil && resp.GetExitCode() != 0 {
				err = fmt.Errorf("true exited with %d", resp.GetExitCode())
			}
			return err
		}))
	}

	before = b.nodeCPU()
	w.add(podRemoval, b.timed(func() error { return b.removePod(p) }))
	time.Sleep(pause)
	w.add(podRemovalCPU, b.nodeCPU()-before)
	if b.run.runtime == dockshim {
		b.bareStart(w)
	}
}

func (b *bench) startAtOnce(w stopwatch) {
	pods := b.newPods(burst(*pods))
	w.add(podBurst, b.timed(func() error { return forAll(pods, len(pods), b.startPod) }))
	testnode.Must(b, forAll(pods, len(pods), b.removePod))
	time.Sleep(5 * pause) // the kernel takes its time over dead network namespaces
}

// bareStart is the floor of a pod start: the five calls that any runtime over Docker must make, with the
// settings that dockshim gave a standing pod, and nothing else.
func (b *bench) bareStart(w stopwatch) {
	model, parent := b.standing[0], b.newPod().config.GetLinux().GetCgroupParent()
	settings := func(id string) string {
		var details struct{ Config, HostConfig map[string]any }
		testnode.Must(b, engine(http.MethodGet, "/containers/"+id+"/json", "", &details))
		details.HostConfig["CgroupParent"] = parent
		details.Config["Labels"], details.Config["HostConfig"] = nil, details.HostConfig
		if id == model.container {
			details.Config["Hostname"] = "" // it comes from the sandbox
		}
		body, err := json.Marshal(details.Config)
		testnode.Must(b, err)
		return string(body)
	}
	sandboxSettings, containerSettings := settings(model.id), settings(model.container)
	network, err := libcni.ConfListFromBytes([]byte(testnode.CNIConfig))
	testnode.Must(b, err)
	cni := libcni.NewCNIConfig([]string{testnode.CNIBinDir}, nil)

	var (
		sandbox, container struct{ ID string }
		attachment         *libcni.RuntimeConf
	)
	b.steps(w, startFloor, bareSteps,
		func() error { return engine(http.MethodPost, "/containers/create", sandboxSettings, &sandbox) },
		func() error { return engine(http.MethodPost, "/containers/"+sandbox.ID+"/start", "", nil) },
		func() error {
			var details struct{ State struct{ Pid int } }
			if err := engine(http.MethodGet, "/containers/"+sandbox.ID+"/json", "", &details); err != nil {
				return err
			}
			attachment = &libcni.RuntimeConf{ContainerID: sandbox.ID, IfName: "eth0", NetNS: fmt.Sprintf("/proc/%d/ns/net", details.State.Pid)}
			_, err := cni.AddNetworkList(b.ctx, network, attachment)
			return err
		},
		func() error {
			// It joins the new sandbox's namespaces and shim, and borrows the standing pod's /etc files.
			inNewPod := strings.NewReplacer(`"container:`+model.id, `"container:`+sandbox.ID, `"`+model.id, `"`+sandbox.ID)
			return engine(http.MethodPost, "/containers/create", inNewPod.Replace(containerSettings), &container)
		},
		func() error { return engine(http.MethodPost, "/containers/"+container.ID+"/start", "", nil) })

	testnode.Must(b, cni.DelNetworkList(b.ctx, network, attachment))
	for _, id := range []string{container.ID, sandbox.ID} {
		testnode.Must(b, engine(http.MethodDelete, "/containers/"+id+"?force=1", "", nil))
	}
}

var engineClient = func() *http.Client {
	transport := testnode.DockerTransport()
	transport.DisableKeepAlives = false
	return &http.Client{Transport: transport}
}()

// engine makes one request of dockerd, and decodes its answer into reply, unless that is nil.
func engine(method, path, body string, reply any) error {
	req, err := http.NewRequest(method, "http://docker"+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := engineClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	switch {
	case resp.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%s %s: %s: %s", method, path, resp.Status, data)
	case err != nil || reply == nil:
		return err
	}
	return json.Unmarshal(data, reply)
}

// logs measures dockshim's CPU while a container prints 100-byte lines as fast as it can.
func (b *bench) logs() {
	const lines, lineSize = 300_000, 100
	p := b.standing[0]
	id, err := b.create(p, "chatty", "sh", "-c", fmt.Sprintf("yes %s | head -n %d", strings.Repeat("x", lineSize-1), lines))
	testnode.Must(b, err)
	before := b.processCPU(b.daemon.PID())
	testnode.Must(b, b.start(id))
	testnode.Eventually(b, func() error {
		resp, err := b.Runtime.ContainerStatus(b.ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
		if err == nil && resp.GetStatus().GetState() != runtimeapi.ContainerState_CONTAINER_EXITED {
			err = fmt.Errorf("the container is %v", resp.GetStatus().GetState())
		}
		return err
	})
	used := b.processCPU(b.daemon.PID()) - before
	log, err := os.ReadFile(p.config.GetLogDirectory() + "/chatty/0.log")
	testnode.Must(b, err)
	if copied := bytes.Count(log, []byte("\n")); copied != lines {
		b.Fatalf("the log has %d lines, want %d", copied, lines)
	}
	b.saveValue(logCPU, milliseconds(used)/(lines*lineSize/1e6), "ms/MB")
	_, err = b.Runtime.RemoveContainer(b.ctx, &runtimeapi.RemoveContainerRequest{ContainerId: id})
	testnode.Must(b, err)
}

// restart times dockshim from SIGTERM until it lists every container again.
func (b *bench) restart(prefix string, flags ...string) {
	var times []time.Duration
	for range 3 {
		times = append(times, b.timed(func() error {
			b.startDockshim(flags...)
			return b.listsAll()
		}))
	}
	b.saveTimes(prefix+restart, times)
}
