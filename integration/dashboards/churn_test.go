//go:build integration

package dashboards

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/common/model"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// How many jobs run at a time, and the time between two scrapes meanwhile.
var jobsAtOnce, scrapePause = 10, 500 * time.Millisecond

// podsAtOnce is how many of a Deployment's pods start together. A rolling update replaces half as many.
var podsAtOnce = 50

// runJobs runs short pods, and calls meanwhile over and over until all have succeeded.
func runJobs(t testnode.T, count int, meanwhile func()) {
	create(t, fmt.Sprintf("apiVersion: batch/v1\nkind: Job\nmetadata: {name: short}\nspec: {completions: %d, parallelism: %d, backoffLimit: 0, template: {spec: %s}}",
		count, jobsAtOnce, podSpec("true", "Never", "")))
	done := make(chan error, 1)
	go func() {
		_, err := testnode.Output(exec.Command("kubectl", "wait", "job/short", "--for=condition=Complete", timeout()))
		done <- err
	}()
	for {
		select {
		case err := <-done:
			testnode.Must(t, err)
			return
		case <-time.After(scrapePause):
			meanwhile()
		}
	}
}

// wantNoWaitInVain fails if this run of the kubelet gave up on a task, which it does after blocking scrapes for 3 s.
func wantNoWaitInVain(t *testing.T, since int) {
	for line := range strings.Lines(kubernetes.Kubelet.Log()[since:]) {
		// Under emulation, Docker itself can take longer to start a container than the kubelet waits for its pid.
		if *guest && strings.Contains(line, "task is in unknown state") {
			continue
		}
		if (strings.Contains(line, "Failed to process watch event") || strings.Contains(line, "Failed to create existing container")) && strings.Contains(line, "task ") {
			t.Errorf("the kubelet logged: %s", line)
		}
	}
}

func TestShortJobsAreLabelled(t *testing.T) {
	logged, named := len(kubernetes.Kubelet.Log()), 0
	runJobs(t, 200, func() {
		samples, err := scrape("/metrics/cadvisor")
		testnode.Must(t, err)
		testnode.Equal(t, "nameless cgroups", fmt.Sprint(nameless(samples)), "[]")
		for _, s := range where(samples, "container_start_time_seconds", nil) {
			if strings.HasPrefix(string(s.Metric["pod"]), "short-") && s.Metric["image"] != "" {
				named++
			}
		}
	})
	t.Logf("the scrapes held %d rows of the jobs", named)
	testnode.Equal(t, "a scrape saw a job", named > 0, true)
	wantNoWaitInVain(t, logged)
	testnode.Eventually(t, testnode.RecordsMatchDocker)
}

func TestPodsStayLabelled(t *testing.T) {
	count, logged := 50, len(kubernetes.Kubelet.Log())
	step := func(name string, act func(*testing.T)) {
		if !t.Run(name, func(t *testing.T) {
			node.Watch(t)
			act(t)
			kubectl(t, "rollout", "status", "deployment/web", timeout())
			awaitLabelled(t, count)
			testnode.Eventually(t, testnode.RecordsMatchDocker)
		}) {
			t.FailNow()
		}
	}
	create(t, fmt.Sprintf("apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\n"+
		"spec: {replicas: 0, progressDeadlineSeconds: 86400, strategy: {rollingUpdate: {maxSurge: %d, maxUnavailable: 0}},\n"+
		"  selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: %s}}", podsAtOnce/2, podSpec(testnode.Idle, "Always", "")))
	step(fmt.Sprintf("started %d at once", podsAtOnce), func(t *testing.T) {
		for started := 0; started < count; {
			started = min(started+podsAtOnce, count)
			kubectl(t, "scale", "deployment/web", fmt.Sprint("--replicas=", started))
			kubectl(t, "rollout", "status", "deployment/web", timeout())
		}
	})
	step("rolling update", func(t *testing.T) { kubectl(t, "rollout", "restart", "deployment/web") })
	for _, daemon := range []string{"dockshim", "docker", "containerd"} {
		step("a restart of "+daemon+", and one more pod", func(t *testing.T) {
			began := time.Now()
			restart(t, daemon)
			t.Logf("with %d pods, the restart took %v", count, time.Since(began).Round(time.Millisecond))
			if daemon == "containerd" {
				cluster.AwaitRedial(t)
			}
			count++
			kubectl(t, "scale", "deployment/web", fmt.Sprint("--replicas=", count))
		})
	}
	wantNoWaitInVain(t, logged)
	// Only a new kubelet asks about the old pods again.
	step("a restart of the kubelet", func(t *testing.T) { kubernetes.RestartKubelet(t, cluster.KubeletOptions{}) })
	wantNoWaitInVain(t, 0)

	t.Run("containerd's own CRI sees none of it", func(t *testing.T) {
		for _, list := range []string{"pods", "ps --all"} {
			testnode.Equal(t, "crictl "+list, sh(t, "crictl --timeout=1m --runtime-endpoint=unix://"+testnode.ContainerdSocket+" "+list+" --quiet"), "")
		}
	})
}

func TestTheKubeletOutlastsAnAbsentDockshim(t *testing.T) {
	runPods(t, pod("bystander", testnode.Idle, ""), pod("restarted", testnode.Idle, ""))
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			awaitLabelled(t, 2)
			node.Shim.Signal(t, signal)
			// A new cgroup makes cAdvisor ask about a record whose task is gone or silent.
			sh(t, "docker restart -t 0 $(docker ps --quiet --filter name=k8s_app_restarted_)")
			began := time.Now()
			samples, err := scrape("/metrics/cadvisor")
			testnode.Must(t, err)
			t.Logf("the scrape took %v", time.Since(began).Round(time.Millisecond))
			testnode.Must(t, oneBetween("the other pod's row", where(samples, "container_memory_working_set_bytes", model.LabelSet{"pod": "bystander", "container": "app"}), 1, 1e9))
			if signal == syscall.SIGSTOP {
				node.Shim.Signal(t, syscall.SIGCONT)
			}
			restart(t, "dockshim")
			// cAdvisor would look again within a minute. This spares the test that wait.
			testnode.Eventually(t, testnode.RecordsMatchDocker)
			sh(t, "docker restart -t 0 $(docker ps --quiet --filter name=k8s_app_restarted_)")
		})
	}
}

func TestGoingBackAndUpgrading(t *testing.T) {
	installed, today := sh(t, "command -v dockshim"), t.TempDir()+"/dockshim"
	testnode.Command(t, "cp", installed, today)
	swap := func(program string) {
		testnode.Command(t, "cp", "--remove-destination", program, installed)
		restart(t, "dockshim")
	}
	namelessCount := func(want int) func() error {
		return func() error {
			samples, err := scrape("/metrics/cadvisor")
			return errors.Join(err, testnode.Is("nameless cgroups", len(nameless(samples)), want))
		}
	}
	node.Shim.Restart(t, "--pod-holder=pause") // The release knows no other kind of pod.
	runPods(t, pod("new", testnode.Idle, ""))
	awaitLabelled(t, 1)

	swap(testnode.Tool(release, "bin", "dockshim"))
	testnode.AwaitParkedRecords(t, sh(t, "docker ps --quiet --no-trunc --filter name=k8s_app_new_"))
	kubernetes.RestartKubelet(t, cluster.KubeletOptions{})
	runPods(t, pod("old", testnode.Idle, ""))
	testnode.Eventually(t, namelessCount(2))
	testnode.Eventually(t, func() error {
		samples, err := scrape("/metrics/resource")
		return errors.Join(err, testnode.Is("containers in /metrics/resource", len(where(samples, "container_memory_working_set_bytes", nil)), 2))
	})
	wantNoWaitInVain(t, 0)

	// The manual says that the kubelet must be restarted, for as long as this holds.
	swap(today)
	testnode.Eventually(t, testnode.RecordsMatchDocker)
	testnode.Must(t, namelessCount(2)())
	kubernetes.RestartKubelet(t, cluster.KubeletOptions{})
	awaitLabelled(t, 2)
}
