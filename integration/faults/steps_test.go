//go:build integration

package faults

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
	"github.com/dockshim/dockshim/internal/docker/translate"
)

// A mishap is something that befalls one outside call of an RPC.
type mishap struct {
	name string
	do   dockertest.Action
	// cancel has the caller give up once the fault has struck, and crash kills dockshim then.
	cancel, crash bool
}

var mishaps = []mishap{
	{name: "fail", do: dockertest.Fail},
	{name: "hang", do: dockertest.Hang, cancel: true},
	{name: "cancel", do: dockertest.Late, cancel: true},
	{name: "lose-reply", do: dockertest.LoseReply},
	{name: "crash", do: dockertest.HoldReply, crash: true},
}

// A trial is one call of an RPC, ready to be made.
type trial struct {
	call func(context.Context) error
	// again is what the kubelet does next, whatever came of the call. The default is to repeat it.
	again func(context.Context) error
	// done checks the outcome, and tidy makes way for the next trial.
	done func() error
	tidy func(context.Context) error
}

// A mutation prepares a trial of one RPC. The host is a running pod that no trial may disturb.
type mutation func(t *testing.T, r *rig, host *pod, sandboxID string) trial

// sibling describes another container for p's sandbox.
func (p *pod) sibling() *pod {
	name := fmt.Sprint("sibling-", podsMade.Add(1))
	s := &pod{p.sandbox, testnode.ContainerConfig(name, testnode.Idle)}
	s.container.Labels = map[string]string{"sibling": name}
	return s
}

// inContainer is a mutation of a container beside the host's, which is first brought to a state.
func inContainer(from, to runtimeapi.ContainerState, call func(context.Context, string) error) mutation {
	return func(t *testing.T, _ *rig, host *pod, sandboxID string) trial {
		sibling := host.sibling()
		id, err := sibling.create(t.Context(), sandboxID, 0)
		testnode.Must(t, err)
		if from != created {
			testnode.Must(t, startContainer(t.Context(), id))
		}
		if from == exited {
			testnode.Must(t, stopContainer(t.Context(), id))
		}
		return trial{
			call: func(ctx context.Context) error { return call(ctx, id) },
			// The kubelet looks before it tries again, and doesn't start what runs.
			again: func(ctx context.Context) error {
				if from != to && containerIs(id, to)() == nil {
					return nil
				}
				// A real Docker may give up a start when its caller does. The kubelet then makes the next attempt.
				if from == created && containerStatus(t, id).GetReason() == translate.ReasonCannotRun {
					next, err := sibling.create(ctx, sandboxID, 1)
					if err != nil {
						return err
					}
					id = next
				}
				return call(ctx, id)
			},
			done: func() error { return containerIs(id, to)() },
			tidy: func(ctx context.Context) error { return removePods(ctx, sibling.container.GetLabels()) },
		}
	}
}

func createContainerTrial(t *testing.T, r *rig, host *pod, sandboxID string) trial {
	// An image that dockshim has yet to look into takes the most steps. It is pulled, since a local one
	// would be held in the background, and those steps would mix with the call's.
	sibling := host.sibling()
	name := "registry.k8s.io/unseen:" + sibling.container.GetMetadata().GetName()
	if r.fake != nil {
		r.fake.Publish(name, dockertest.Remote{Image: dockertest.Image{Files: accounts}})
	} else {
		testnode.BuildImage(t, name, "VOLUME /"+sibling.container.GetMetadata().GetName())
		testnode.Shell(t, fmt.Sprintf("docker push %[1]s; docker rmi %[1]s", name))
	}
	sibling.container.Image.Image = node.Pull(t, name)
	var id string
	return trial{
		call: func(ctx context.Context) error { return errorOf(sibling.create(ctx, sandboxID, 0)) },
		again: func(ctx context.Context) error {
			_, listed, err := list(ctx, sibling.container.GetLabels())
			if err == nil {
				id, err = sibling.create(ctx, sandboxID, uint32(len(listed)))
			}
			if err != nil {
				return err
			}
			return startContainer(ctx, id)
		},
		done: func() error { return containerIs(id, running)() },
		tidy: func(ctx context.Context) error { return removePods(ctx, sibling.container.GetLabels()) },
	}
}

func runSandboxTrial(t *testing.T, _ *rig, _ *pod, _ string) trial {
	p := newPod(t, testnode.Idle)
	var id string
	return trial{
		call:  func(ctx context.Context) error { return errorOf(p.runSandbox(ctx, 0)) },
		again: func(ctx context.Context) (err error) { id, _, err = p.syncSandbox(ctx); return err },
		done:  func() error { return sandboxIs(id, ready)() },
		tidy:  p.remove,
	}
}

func stopSandboxTrial(t *testing.T, _ *rig, _ *pod, _ string) trial {
	p := newPod(t, testnode.Idle)
	in := p.run(t)
	return trial{
		call: func(ctx context.Context) error { return stopSandbox(ctx, in.sandboxID) },
		done: func() error {
			return errors.Join(sandboxIs(in.sandboxID, unready)(), containerIs(in.containerID, exited)(), isFree(in.ip))
		},
		tidy: p.remove,
	}
}

func removeSandboxTrial(t *testing.T, _ *rig, _ *pod, _ string) trial {
	p := newPod(t, testnode.Idle)
	in := p.run(t)
	return trial{
		call: func(ctx context.Context) error { return removeSandbox(ctx, in.sandboxID) },
		// The kubelet comes back only for what is still listed.
		again: p.remove,
		done:  func() error { return errors.Join(containerIs(in.containerID, gone)(), isFree(in.ip)) },
	}
}

func imageTrial(present bool) mutation {
	return func(t *testing.T, _ *rig, _ *pod, _ string) trial {
		image := &runtimeapi.ImageSpec{Image: testnode.Nginx}
		pull := func(ctx context.Context) error {
			return errorOf(node.Images.PullImage(ctx, &runtimeapi.PullImageRequest{Image: image}))
		}
		remove := func(ctx context.Context) error {
			return errorOf(node.Images.RemoveImage(ctx, &runtimeapi.RemoveImageRequest{Image: image}))
		}
		done := func() error {
			reply, err := node.Images.ListImages(t.Context(), &runtimeapi.ListImagesRequest{})
			listed := slices.ContainsFunc(reply.GetImages(), func(i *runtimeapi.Image) bool { return slices.Contains(i.GetRepoTags(), image.GetImage()) })
			if err == nil && listed == present {
				err = fmt.Errorf("the image is listed: %v", listed)
			}
			return err
		}
		if present {
			testnode.Must(t, pull(t.Context()))
			return trial{call: remove, done: done}
		}
		return trial{call: pull, done: done, tidy: remove}
	}
}

func updateContainer(ctx context.Context, id string) error {
	const limit = 128 << 20
	_, err := node.Runtime.UpdateContainerResources(ctx, &runtimeapi.UpdateContainerResourcesRequest{
		ContainerId: id, Linux: &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: limit},
	})
	if err != nil {
		return err
	}
	reply, err := node.Runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
	if got := reply.GetStatus().GetResources().GetLinux().GetMemoryLimitInBytes(); err == nil && got != limit {
		err = fmt.Errorf("after the update the limit is %d", got)
	}
	return err
}

var mutations = map[string]mutation{
	"RunPodSandbox":            runSandboxTrial,
	"StopPodSandbox":           stopSandboxTrial,
	"RemovePodSandbox":         removeSandboxTrial,
	"CreateContainer":          createContainerTrial,
	"StartContainer":           inContainer(created, running, startContainer),
	"StopContainer":            inContainer(running, exited, stopContainer),
	"RemoveContainer":          inContainer(exited, gone, removeContainer),
	"UpdateContainerResources": inContainer(running, running, updateContainer),
	"ExecSync":                 inContainer(running, running, func(ctx context.Context, id string) error { return errorOf(execSync(ctx, id, "true")) }),
	"PullImage":                imageTrial(false),
	"RemoveImage":              imageTrial(true),
}

// TestEveryStep lets each mishap befall each outside call of each mutating RPC. The short form takes a
// sample on the fake Engine; the full form takes them all there, and a sample on real Docker.
func TestEveryStep(t *testing.T) {
	everyStep(t, fake, *soak)
	if *soak {
		everyStep(t, proxied, false)
	}
}

// A step is one outside call of an RPC: the nth on its route.
type step struct {
	rpc, route string
	nth        int
}

func (s step) String() string {
	return fmt.Sprint(s.rpc, "/", strings.NewReplacer("{id}/", "", " /", "-", "/", "-").Replace(s.route), "-", s.nth)
}

func everyStep(t *testing.T, kind engine, everyMishap bool) {
	t.Run(string(kind), func(t *testing.T) {
		r := newRig(t, kind)
		if kind == fake {
			r.fake.Publish(testnode.Nginx, dockertest.Remote{})
		}
		host := newPod(t, testnode.Idle)
		hostRun := host.run(t)
		prepare := func(t *testing.T, rpc string) trial { return mutations[rpc](t, r, host, hostRun.sandboxID) }

		var steps []step
		for _, rpc := range slices.Sorted(maps.Keys(mutations)) {
			// A timer's request may fall into one rehearsal, but hardly into both.
			found := commonSteps(rpc, r.rehearse(t, prepare(t, rpc)), r.rehearse(t, prepare(t, rpc)))
			bypassesDocker := rpc == "ExecSync" && !testnode.UsesPlain() || rpc == "StopContainer" && node.MonitorsAreParents()
			testnode.Equal(t, rpc+" makes no outside call", len(found) == 0, bypassesDocker)
			steps = append(steps, found...)
		}
		// Each build of dockshim gets another sample, and the same build always the same one.
		sampled := sample(steps, newRand(uint64(crc32.ChecksumIEEE([]byte(testnode.ReadFile(t, testnode.Binary))))))
		for _, s := range steps {
			for _, m := range mishaps {
				if everyMishap || slices.Contains(sampled[s], m) {
					t.Run(fmt.Sprint(s, "/", m.name), func(t *testing.T) {
						testnode.ShowLogOnFailure(t, "dockshim")
						r.attempt(t, prepare(t, s.rpc), s, m)
						host.stillIs(t, hostRun)
					})
				}
			}
		}
	})
}

// sample picks mishaps for each step. Trials of an RPC that runs no CNI plugin are quick, so its steps
// get them all. Of the rest, each step meets one, and each RPC and each route meets them all.
func sample(steps []step, random *rand.Rand) map[step][]mishap {
	type choice struct {
		step   step
		mishap mishap
	}
	slow := map[string]bool{}
	for _, s := range steps {
		slow[s.rpc] = slow[s.rpc] || strings.Contains(s.route, "/cni/")
	}
	goals := func(c choice) []string {
		if !slow[c.step.rpc] {
			return []string{c.step.String() + " " + c.mishap.name}
		}
		return []string{c.step.String(), c.step.rpc + " " + c.mishap.name, c.step.route + " " + c.mishap.name}
	}
	var choices []choice
	for _, s := range steps {
		for _, m := range mishaps {
			choices = append(choices, choice{s, m})
		}
	}
	random.Shuffle(len(choices), func(i, j int) { choices[i], choices[j] = choices[j], choices[i] })

	picked, met := map[step][]mishap{}, map[string]bool{}
	// Choices that meet three new goals at once go first, then those that meet two, then one.
	for least := 3; least > 0; least-- {
		for _, c := range choices {
			if unmet := slices.DeleteFunc(goals(c), func(goal string) bool { return met[goal] }); len(unmet) >= least {
				picked[c.step] = append(picked[c.step], c.mishap)
				for _, goal := range unmet {
					met[goal] = true
				}
			}
		}
	}
	return picked
}

// rehearse runs a trial with no mishap, and counts the call's requests by route. Docker's events are
// dropped meanwhile, since the number of reads that they cause varies.
func (r *rig) rehearse(t *testing.T, trial trial) map[string]int {
	t.Helper()
	if trial.tidy != nil {
		defer retry(t, trial.tidy)
	}
	r.awaitQuiet()
	r.DropEvents(true)
	r.ResetCounts()
	err := trial.call(t.Context())
	counts := r.Counts()
	r.DropEvents(false)
	testnode.Must(t, err)
	r.conclude(t, trial)
	return counts
}

// awaitQuiet waits out the reads that follow from preparing a trial. A real Docker is still finishing a
// start when the call has returned, and is slow enough for a list of images to fall into the trial.
func (r *rig) awaitQuiet() {
	quiet := 50 * time.Millisecond
	if r.fake == nil {
		quiet *= 8
	}
	for seen := -1; seen != r.Count(); time.Sleep(quiet) {
		seen = r.Count()
	}
}

// attempt runs a trial with a mishap at one step.
func (r *rig) attempt(t *testing.T, trial trial, s step, m mishap) {
	t.Helper()
	if trial.tidy != nil {
		defer retry(t, trial.tidy)
	}
	if r.fake == nil {
		r.awaitQuiet()
	}
	fault := r.Inject(dockertest.Fault{Route: s.route, Nth: s.nth, Do: m.do})
	r.befall(t, trial.call, fault, m)
	if _, struck := fault.Struck(); !struck {
		t.Error("the call did not get to that step")
	}
	r.conclude(t, trial)
}

// conclude does what the kubelet would after the trial's call, and checks the outcome.
func (r *rig) conclude(t *testing.T, trial trial) {
	t.Helper()
	if trial.again == nil {
		trial.again = trial.call
	}
	retry(t, trial.again)
	testnode.Within(t, 30*time.Second, func() error { return errors.Join(trial.done(), r.audit()) })
}

func (r *rig) befall(t *testing.T, call func(context.Context) error, fault *dockertest.Injection, m mishap) {
	defer fault.Lift()
	ctx, cancel := context.WithTimeout(t.Context(), testnode.Timeout)
	defer cancel()
	returned := make(chan error, 1)
	go func() { returned <- call(ctx) }()
	select {
	case err := <-returned:
		returned <- err
	case <-fault.Hit():
	}
	if _, struck := fault.Struck(); !struck {
		return
	}
	if m.cancel {
		cancel()
	} else if m.crash {
		r.crash()
	}
	if err := <-returned; !m.cancel && ctx.Err() != nil {
		t.Errorf("the call hung: %v", err)
	}
	if m.cancel {
		// Give dockshim a start on its clean-up, for the held request to cross.
		time.Sleep(50 * time.Millisecond)
	}
}

// commonSteps lists the requests that two runs of an RPC both made, leaving out those that only a timer causes.
func commonSteps(rpc string, first, second map[string]int) (steps []step) {
	for _, route := range slices.Sorted(maps.Keys(first)) {
		for n := range min(first[route], second[route]) {
			if route != dockertest.Ping && route != dockertest.ContainerSize {
				steps = append(steps, step{rpc, route, n + 1})
			}
		}
	}
	return steps
}
