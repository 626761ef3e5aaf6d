//go:build integration

package vm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"regexp"
	"strconv"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// testKubeletMetrics is the heart of integration/dashboards, on systemd and cgroup v2.
// It is quick, as the kubelet runs static pods. make test-vm-dashboards runs the rest.
func testKubeletMetrics(t *testing.T) {
	dir := t.TempDir()
	addPod := func(name string) {
		testnode.WriteFile(t, dir+"/pods/"+name+".yaml", `
apiVersion: v1
kind: Pod
metadata: {name: `+name+`}
spec:
  containers: [{name: app, image: "`+testnode.Busybox+`", command: [sh, -c, "dd if=/dev/zero bs=10M count=1 | sleep 86400"]}]`)
	}
	addPod("first")
	testnode.WriteFile(t, dir+"/kubelet.yaml", `
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://`+testnode.Socket+`
fileCheckFrequency: 2s
staticPodPath: `+dir+`/pods
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
readOnlyPort: 10255
failSwapOn: false
`)
	testnode.Eventually(t, cri.Ready) // The kubelet gives its runtime five seconds, and has no unit here to start it again.
	kubelet := testnode.StartProcess(t, "kubelet", exec.Command(tools+"/kubernetes/bin/kubelet", "--config="+dir+"/kubelet.yaml"))
	t.Cleanup(func() {
		kubelet.Stop(t)
		pods, err := cri.Runtime.ListPodSandbox(context.Background(), &runtimeapi.ListPodSandboxRequest{})
		for _, pod := range pods.GetItems() {
			_, removeErr := cri.Runtime.RemovePodSandbox(context.Background(), &runtimeapi.RemovePodSandboxRequest{PodSandboxId: pod.GetId()})
			err = errors.Join(err, removeErr)
		}
		testnode.Must(t, err)
	})
	kubelet.Await(t, func() error { return testnode.Dial("tcp", "127.0.0.1:10255") })
	kubelet.Await(t, func() error { return metricsAgree("first-vm") })
	t.Log("the first pod's series agree with the kernel")

	sh(t, "systemctl restart dockshim")
	testnode.Eventually(t, cri.Ready)
	addPod("second")
	kubelet.Await(t, func() error { return metricsAgree("second-vm") })
	t.Log("so do those of a pod from after a restart of dockshim")

	sh(t, "systemctl restart containerd")
	testnode.Eventually(t, testnode.RecordsMatchDocker)
	cluster.AwaitRedial(t)
	addPod("third")
	kubelet.Await(t, func() error { return errors.Join(metricsAgree("first-vm"), metricsAgree("third-vm")) })
}

// metricsAgree compares what the kubelet says of an idle pod with the kernel's counters.
func metricsAgree(pod string) error {
	page, err := testnode.Output(exec.Command("curl", "-sSf", "127.0.0.1:10255/metrics/cadvisor"))
	labelled := `\{container="app",.*id="(/kubepods.slice/[^"]*/docker-\w+\.scope)",image="` + testnode.Busybox + `",.*namespace="default",pod="` + pod + `"\} (\S+)`
	cpu := regexp.MustCompile("container_cpu_usage_seconds_total" + labelled).FindStringSubmatch(page)
	memory := regexp.MustCompile("container_memory_working_set_bytes" + labelled).FindStringSubmatch(page)
	sent := regexp.MustCompile(`container_network_transmit_bytes_total\{.*image="[^"]+",interface="eth0",.*pod="` + pod + `"\} (\S+)`).FindStringSubmatch(page)
	if err != nil || cpu == nil || memory == nil || sent == nil {
		return errors.Join(err, fmt.Errorf("%s has the CPU %q, the memory %q and the traffic %q", pod, cpu, memory, sent))
	}
	number := func(text string) float64 {
		value, parseErr := strconv.ParseFloat(text, 64)
		err = errors.Join(err, parseErr)
		return value
	}
	kernel := func(script string) float64 {
		out, runErr := testnode.Output(exec.Command("sh", "-ec", `cd "/sys/fs/cgroup$0"; `+script, cpu[1]))
		err = errors.Join(err, runErr)
		return number(out)
	}
	near := func(what string, got, want, margin float64) {
		if want <= 0 || math.Abs(got-want) > margin {
			err = errors.Join(err, fmt.Errorf("%s of %s: got %v, want %v", what, pod, got, want))
		}
	}
	near("the CPU", number(cpu[2]), kernel(`awk '$1 == "usage_usec" { print $2 }' cpu.stat`)/1e6, 1e-6)
	near("the working set", number(memory[2]), kernel("cat memory.current")-kernel(`awk '$1 == "inactive_file" { print $2 }' memory.stat`), 1<<19)
	transmitted := kernel(`awk '$1 == "eth0:" { print $10 }' /proc/$(head -n 1 cgroup.procs)/net/dev`)
	near("the traffic", number(sent[1]), transmitted, 200)

	var summary struct {
		Pods []struct {
			PodRef       struct{ Name string }
			Network      struct{ TxBytes float64 }
			ProcessStats struct {
				Count float64 `json:"process_count"`
			} `json:"process_stats"`
		}
	}
	page, summaryErr := testnode.Output(exec.Command("curl", "-sSf", "127.0.0.1:10255/stats/summary"))
	err = errors.Join(err, summaryErr, json.Unmarshal([]byte(page), &summary))
	for _, p := range summary.Pods {
		if p.PodRef.Name == pod {
			near("the summary's traffic", p.Network.TxBytes, transmitted, 200)
			near("the summary's processes", p.ProcessStats.Count, kernel("wc -l <cgroup.procs"), 1) // The pause may be counted.
			return err
		}
	}
	return errors.Join(err, fmt.Errorf("%s is not in the summary", pod))
}
