//go:build integration

package e2e

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

var seed = flag.Uint64("seed", 1, "chooses the order of events on a shared Docker")

// runsDir gets a line from each run of a container that must run only once.
const runsDir = "/var/lib/runs"

// sharedNode is what Kubernetes and Docker's other users have each made, and must find again.
type sharedNode struct {
	*testing.T
	serial int

	images     map[string]string // From the name of each of the users' images to its id.
	containers map[string]string // From the name of each of their containers to its state.
	jobs       []pod
	podImages  map[string]string // Builds that a live pod would need for a restart.
}

func (n *sharedNode) name(kind string) string {
	n.serial++
	return fmt.Sprintf("%s-%d", kind, n.serial)
}

func (n *sharedNode) buildImage() (name string) {
	name = n.name("build") + ":dev"
	n.images[name] = testnode.BuildImage(n, name, "RUN echo "+name+" >/name")
	return name
}

func (n *sharedNode) build() { n.buildImage() }

func (n *sharedNode) runContainer() {
	name := n.name("service")
	testnode.Docker(n, "run", "--detach", "--network=none", "--name", name, n.buildImage(), "sh", "-c", testnode.Idle)
	n.containers[name] = "running"
}

func (n *sharedNode) leaveAStoppedContainer() {
	name := n.name("stopped")
	testnode.Docker(n, "run", "--network=none", "--name", name, n.buildImage(), "true")
	n.containers[name] = "exited"
}

// startJob doesn't wait, so that the next events meet the pod while it starts.
func (n *sharedNode) startJob() { n.createJob(testnode.Busybox) }

func (n *sharedNode) runJobFromABuild() {
	image := n.buildImage()
	n.createJob(image)
	n.podImages[image] = n.images[image]
	n.awaitJobs()
}

// createJob makes a pod whose init container and job end, while a sibling goes on. The kubelet evicts no critical pod.
func (n *sharedNode) createJob(image string) {
	name := n.name("job")
	once := func(container string) string {
		return fmt.Sprintf(`{name: %s, image: "%s", command: [sh, -c, "echo ran | tee -a /runs/%s-%[1]s"], volumeMounts: [{name: runs, mountPath: /runs}]}`,
			container, image, name)
	}
	n.jobs = append(n.jobs, createPod(n.T, pod(name), `
restartPolicy: Never
priorityClassName: system-node-critical
tolerations: [{operator: Exists}]
volumes: [{name: runs, hostPath: {path: `+runsDir+`, type: DirectoryOrCreate}}]
initContainers: [`+once("init")+`]
containers: [`+once("job")+`, {name: sibling, image: $BUSYBOX, command: $IDLE}]`))
}

func (n *sharedNode) awaitJobs() {
	for _, job := range n.jobs {
		job.await(n.T, ".status.containerStatuses[0].state.terminated.reason", "Completed")
		job.await(n.T, ".status.containerStatuses[1].ready", "true")
	}
}

// collect waits for a collection, which must still take an image that dockshim pulled.
func (n *sharedNode) collect() {
	node.Pull(n, testnode.Nginx)
	testnode.Eventually(n, func() error { return testnode.Is("the unused pod image", imageID(testnode.Nginx), "") })
}

func (n *sharedNode) prune() {
	testnode.Docker(n, "system", "prune", "--force")
	maps.DeleteFunc(n.containers, func(_, state string) bool { return state == "exited" })
}

// pruneAll takes the users' unused images too, as they asked.
func (n *sharedNode) pruneAll() {
	n.prune()
	testnode.Docker(n, "system", "prune", "--all", "--force")
	inUse := strings.Fields(testnode.Docker(n, "ps", "--filter", "name=service-", "--format", "{{.Image}}"))
	maps.DeleteFunc(n.images, func(name, _ string) bool { return !slices.Contains(inUse, name) })
}

func (n *sharedNode) pruneWhileDockshimIsDown() {
	n.awaitJobs()
	node.Shim.Kill(n)
	n.prune()
	node.Shim.Start(n)
}

// restartDocker lets the jobs end first: a start that it cut short would fail its pod, on any runtime.
func (n *sharedNode) restartDocker() {
	n.awaitJobs()
	node.Dockerd.Restart(n)
	testnode.Eventually(n, node.Ready)
}

// imageID is empty for an image that Docker doesn't have.
func imageID(name string) string {
	id, _ := testnode.Output(exec.Command("docker", "image", "inspect", "--format", "{{.Id}}", name))
	return id
}

func (n *sharedNode) nothingOfDockersIsLost() (err error) {
	for _, images := range []map[string]string{n.images, n.podImages} {
		for name, id := range images {
			err = errors.Join(err, testnode.Is("the image "+name, imageID(name), id))
		}
	}
	for name, want := range n.containers {
		err = errors.Join(err, testnode.Is("the container "+name, testnode.Docker(n, "inspect", "--format", "{{.State.Status}}", name), want))
	}
	return err
}

func (n *sharedNode) wantEachJobToHaveRunOnce() {
	n.awaitJobs()
	for _, job := range n.jobs {
		// To show a new container, the kubelet has to look at the pod again. It would then run what it found missing.
		kubectl(n, "debug", job.object(), "--profile=general", "--container=late", "--image="+testnode.Busybox, "--", "true")
	}
	for _, job := range n.jobs {
		job.await(n.T, ".status.ephemeralContainerStatuses[0].state.terminated.reason", "Completed")
		testnode.Equal(n, "the restarts of "+string(job), job.get(n.T, ".status['initContainerStatuses','containerStatuses'][*].restartCount"), "0 0 0")
		for _, container := range []string{"init", "job"} {
			what := string(job) + "-" + container
			testnode.Equal(n, "the runs of "+what, testnode.ReadFile(n, runsDir+"/"+what), "ran\n")
			testnode.Equal(n, "the log of "+what, kubectl(n, "logs", job.object(), "--container", container), "ran")
		}
	}
}

func TestKubernetesAndDockerShareANode(t *testing.T) {
	t.Cleanup(func() {
		testnode.Shell(t, "docker ps --all --quiet --filter name=service- --filter name=stopped- | xargs -r docker rm --force; docker system prune --all --force")
		testnode.Must(t, os.RemoveAll(runsDir))
	})
	node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{SeparateContainerd: true, Config: map[string]any{"live-restore": true}})
	testnode.Eventually(t, node.Ready)
	// Under disk pressure the kubelet removes every image that it may, about every ten seconds.
	useKubelet(t, cluster.KubeletOptions{DiskPressure: true})

	n := &sharedNode{T: t, images: map[string]string{}, containers: map[string]string{}, podImages: map[string]string{}}
	type event struct {
		name   string
		happen func()
	}
	making := []event{
		{"build", n.build}, {"run a container", n.runContainer}, {"leave a stopped container", n.leaveAStoppedContainer},
		{"start a job", n.startJob}, {"run a job from a build", n.runJobFromABuild},
	}
	taking := []event{
		{"collect", n.collect}, {"prune", n.prune}, {"prune --all", n.pruneAll},
		{"prune while dockshim is down", n.pruneWhileDockshimIsDown}, {"restart Docker", n.restartDocker},
	}
	random := rand.New(rand.NewPCG(*seed, 0))
	shuffled := func(lists ...[]event) []event {
		events := slices.Concat(lists...)
		random.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })
		return events
	}
	// Whatever the seed, each kind of thing is there for a collection, and later for each of the other dangers.
	for _, event := range slices.Concat(shuffled(making), taking[:1], shuffled(making, taking, taking[1:3])) {
		t.Logf("seed %d: %s", *seed, event.name)
		event.happen()
		testnode.Must(t, n.nothingOfDockersIsLost())
	}
	n.wantEachJobToHaveRunOnce()
	testnode.Must(t, n.nothingOfDockersIsLost())
}

func TestAPodThatPullsAFreshBuildIsToldWhy(t *testing.T) {
	t.Parallel()
	const image = "registry.k8s.io/never-pushed"
	node.Pull(t, testnode.Busybox)
	testnode.BuildImage(t, image, "ENV FRESH=1")
	p := createPod(t, "fresh-build", "\ncontainers: [{name: app, image: "+image+", command: $IDLE}]")
	testnode.Eventually(t, func() error {
		events := kubectl(t, "get", "events", "--field-selector=involvedObject.name="+string(p))
		return testnode.Is("whether its events name the policy", strings.Contains(events, "is on this node") && strings.Contains(events, "imagePullPolicy"), true)
	})
}

func TestDockerShowsAPodsImageAndGracePeriod(t *testing.T) {
	t.Parallel()
	p := runPod(t, "described", "\ncontainers: [{name: app, image: $BUSYBOX, command: $IDLE}]")
	testnode.Equal(t, "what Docker has", testnode.Docker(t, "inspect", "--format", "{{.Config.Image}} {{json .Config.StopTimeout}}", p.containerID(t)), testnode.Busybox+" 2")
}
