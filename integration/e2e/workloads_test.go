//go:build integration

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestRollingUpdate(t *testing.T) {
	t.Parallel()
	deployment := create(t, `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: web
        image: $BUSYBOX
        command: [sh, -c, "echo $VERSION >/var/www/index.html; exec httpd -f -h /var/www"]
        env: [{name: VERSION, value: one}]
        readinessProbe: {httpGet: {port: 80}, periodSeconds: 1}`)
	wantServed := func(version string) {
		t.Helper()
		kubectl(t, "rollout", "status", deployment, timeout)
		var addresses []string
		testnode.Eventually(t, func() error {
			addresses = strings.Fields(kubectl(t, "get", "pods", "--selector=app=web", "--output=jsonpath={.items[*].status.podIP}"))
			return testnode.Is("pods", len(addresses), 2)
		})
		for _, address := range addresses {
			awaitPage(t, address, version)
		}
	}
	wantServed("one")
	kubectl(t, "set", "env", deployment, "VERSION=two")
	wantServed("two")
}

func TestInitAndSidecarContainers(t *testing.T) {
	t.Parallel()
	p := createPod(t, "staged", `
restartPolicy: Never
volumes: [{name: www, emptyDir: {}}]
initContainers:
- {name: init, image: $BUSYBOX, command: [sh, -c, "echo from-init >/www/index.html"], volumeMounts: [{name: www, mountPath: /www}]}
- name: sidecar
  image: $BUSYBOX
  restartPolicy: Always
  command: [httpd, -f, -h, /www]
  volumeMounts: [{name: www, mountPath: /www}]
  startupProbe: {tcpSocket: {port: 80}, periodSeconds: 1, failureThreshold: 60}
containers:
- {name: main, image: $BUSYBOX, command: [wget, -qO-, localhost]}`)
	p.await(t, ".status.phase", "Succeeded")
	testnode.Equal(t, "what the main container got", kubectl(t, "logs", p.object()), "from-init")
}

func TestJob(t *testing.T) {
	t.Parallel()
	job := create(t, `
apiVersion: batch/v1
kind: Job
metadata: {name: sums}
spec:
  completions: 2
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers: [{name: sum, image: $BUSYBOX, command: [sh, -c, "expr 40 + 2 | tee /dev/termination-log"]}]`)
	kubectl(t, "wait", job, "--for=condition=Complete", timeout)
	testnode.Equal(t, "logs", kubectl(t, "logs", "--selector=job-name=sums"), "42\n42")
	testnode.Equal(t, "termination messages", kubectl(t, "get", "pods", "--selector=job-name=sums",
		"--output=jsonpath={.items[*].status.containerStatuses[0].state.terminated.message}"), "42\n 42")
}

func TestCrashLoop(t *testing.T) {
	t.Parallel()
	p := createPod(t, "crashing", `
containers: [{name: app, image: $BUSYBOX, command: [sh, -c, "echo last words; exit 3"], terminationMessagePolicy: FallbackToLogsOnError}]`)
	p.await(t, ".status.containerStatuses[0].state.waiting.reason", "CrashLoopBackOff")
	testnode.Equal(t, "the last exit", p.get(t, ".status.containerStatuses[0].lastState.terminated['exitCode','reason','message']"), "3 Error last words")
}

func TestOOMKilled(t *testing.T) {
	t.Parallel()
	p := createPod(t, "greedy", `
restartPolicy: Never
containers: [{name: app, image: $BUSYBOX, command: [dd, if=/dev/zero, of=/dev/null, bs=200M], resources: {limits: {memory: 30Mi}}}]`)
	p.await(t, ".status.phase", "Failed")
	testnode.Equal(t, "the exit", p.get(t, ".status.containerStatuses[0].state.terminated['exitCode','reason']"), "137 OOMKilled")
}

func TestGuaranteedPod(t *testing.T) {
	t.Parallel()
	p := runPod(t, "guaranteed", `
containers: [{name: app, image: $BUSYBOX, command: $IDLE, resources: {limits: {cpu: 250m, memory: 64Mi}}}]`)
	testnode.Equal(t, "class", p.get(t, ".status.qosClass"), "Guaranteed")
	testnode.Equal(t, "limits", p.exec(t, limitsScript), "67108864 25000")
	testnode.Contains(t, "its cgroups", testnode.ReadFile(t, fmt.Sprintf("/proc/%d/cgroup", p.pid(t))),
		":/kubepods/pod"+p.get(t, ".metadata.uid")+"/"+p.containerID(t))

	// A host without CAP_SYS_RESOURCE lets nobody lower a score.
	want := testnode.Command(t, "sh", "-c", "echo -997 >/proc/self/oom_score_adj; cat /proc/self/oom_score_adj")
	testnode.Equal(t, "OOM score", p.exec(t, "cat /proc/1/oom_score_adj"), want)
}

func TestHostPort(t *testing.T) {
	t.Parallel()
	runPod(t, "published", `
containers: [{name: web, image: $NGINX, ports: [{containerPort: 80, hostPort: 8080}]}]`)
	awaitPage(t, testnode.Address+":8080", "hello")
}

func TestImageVolume(t *testing.T) {
	if cluster.Minor(t) < 33 {
		t.Skip("Kubernetes mounts parts of images from 1.33")
	}
	t.Parallel()
	p := createPod(t, "image-volume", `
volumes: [{name: nginx, image: {reference: $NGINX}}]
containers:
- name: app
  image: $BUSYBOX
  command: $IDLE
  volumeMounts: [{name: nginx, mountPath: /whole}, {name: nginx, mountPath: /part, subPath: etc/nginx}]`)
	if !node.Dockerd.HasAPI(t, "1.48") && testnode.UsesPlain() {
		p.await(t, ".status.containerStatuses[0].state.waiting.reason", "CreateContainerError")
		return
	}
	p.awaitReady(t)
	testnode.Equal(t, "the volumes", p.exec(t, "ls /whole/usr/sbin /part; touch /whole/file || echo read-only"),
		"/part:\nnginx.conf\n\n/whole/usr/sbin:\nnginx\nread-only")
}

func TestUserNamespace(t *testing.T) {
	t.Parallel()
	p := createPod(t, "own-users", `
hostUsers: false
shareProcessNamespace: true
volumes: [{name: scratch, emptyDir: {}}]
containers:
- name: app
  image: $BUSYBOX
  command: [sh, -c, "echo started >/dev/stdout; exec httpd -f -h /var/www"]
  readinessProbe: {exec: {command: [touch, /scratch/probed]}, periodSeconds: 1}
  volumeMounts: [{name: scratch, mountPath: /scratch}]`)
	if testnode.UsesPause() {
		testnode.Eventually(t, func() error {
			events := kubectl(t, "get", "events", "--field-selector=involvedObject.name=own-users")
			return testnode.Is("the kubelet says why it can't run", strings.Contains(events, "does not support user namespaces"), true)
		})
		return
	}
	p.awaitReady(t)
	mapping := strings.Fields(p.exec(t, "cat /proc/self/uid_map"))
	if len(mapping) != 3 || mapping[0] != "0" || mapping[1] == "0" || mapping[2] != "65536" {
		t.Errorf("the mapping is %v", mapping)
	}
	testnode.Equal(t, "the owners", p.exec(t, "stat -Lc %u / /etc/hosts /scratch/probed /var/run/secrets/kubernetes.io/serviceaccount/token | uniq"), "0")
	testnode.Equal(t, "the log", kubectl(t, "logs", p.object()), "started")
	awaitPage(t, kubectl(t, "get", p.object(), "--output=jsonpath={.status.podIP}"), "hello")
}

func TestImageJustBuilt(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"first", "second"} {
		testnode.BuildImage(t, "my-app:dev", "RUN echo "+version+" >/version", `CMD ["cat", "/version"]`)
		p := createPod(t, pod("built-"+version), `
restartPolicy: Never
containers: [{name: app, image: "my-app:dev", imagePullPolicy: Never}]`)
		p.await(t, ".status.phase", "Succeeded")
		testnode.Equal(t, "what ran", kubectl(t, "logs", p.object()), version)
	}
}

func TestExecProbeThatTimesOutLeavesNoProcess(t *testing.T) {
	t.Parallel()
	p := runPod(t, "probed", `
containers:
- name: app
  image: $BUSYBOX
  command: $IDLE
  readinessProbe:
    exec: {command: [sh, -c, "[ ! -e /hang ] || { echo >>/hung; sleep 1000 & sleep 1000; }"]}
    periodSeconds: 1
    timeoutSeconds: 2`)
	p.exec(t, "touch /hang")
	kubectl(t, "wait", p.object(), "--for=condition=Ready=false", timeout)
	p.exec(t, "test -s /hung && rm /hang")
	p.awaitReady(t)
	if processes := p.exec(t, "ps"); strings.Contains(processes, "sleep 1000") {
		t.Errorf("the probes left processes:\n%s", processes)
	}
}

func TestResizeInPlace(t *testing.T) {
	t.Parallel()
	p := runPod(t, "resized", `
containers: [{name: app, image: $BUSYBOX, command: $IDLE, resources: {requests: {cpu: 50m, memory: 32Mi}, limits: {cpu: 200m, memory: 128Mi}}}]`)
	resize := func(cpu, memory, inKernel string) {
		t.Helper()
		id := p.containerID(t)
		p.resize(t, cpu, memory)
		testnode.Equal(t, "limits", p.exec(t, limitsScript), inKernel)
		testnode.Equal(t, "container", p.containerID(t), id)
	}
	resize("800m", "256Mi", "268435456 80000")
	resize("300m", "96Mi", "100663296 30000")
	// The exited attempt's stats now stand beside the running one's, where the kubelet checks that a cut is safe.
	p.restart(t)
	resize("400m", "192Mi", "201326592 40000")
	resize("100m", "64Mi", "67108864 10000")
}

func TestEviction(t *testing.T) {
	t.Parallel()
	for name, script := range map[pod]string{
		"fills-layer": "head -c 5000000 /dev/zero >/big",
		// Below the size at which the kubelet rotates and compresses it.
		"fills-log": "yes $(seq -s' ' 100) | head -c 800000",
	} {
		t.Run(string(name), func(t *testing.T) {
			t.Parallel()
			p := createPod(t, name, `
containers: [{name: app, image: $BUSYBOX, command: [sh, -c, "`+script+`; sleep 86400"], resources: {limits: {ephemeral-storage: 500Ki}}}]`)
			p.await(t, ".status.reason", "Evicted")
			testnode.Contains(t, "the cause", p.get(t, ".status.message"), "ephemeral")
		})
	}
}

// With no pod running, only its pin keeps the pause image.
func TestImageGarbageCollectionSparesPause(t *testing.T) {
	node.Pull(t, testnode.Pause)
	node.Pull(t, testnode.Nginx)
	node.Pull(t, testnode.Busybox)
	useKubelet(t, cluster.KubeletOptions{DiskPressure: true})
	testnode.Eventually(t, func() error {
		return testnode.Is("Docker's images", testnode.Docker(t, "images", "--format", "{{.Repository}}:{{.Tag}}"), testnode.Pause)
	})
	// The kubelet turns to pods once it has removed every image that it may.
	kubernetes.Kubelet.Await(t, func() error {
		return testnode.Is("the kubelet is done with images", strings.Contains(kubernetes.Kubelet.Log(), "must evict pod(s) to reclaim"), true)
	})
	testnode.Equal(t, "the pause image is pinned", node.Image(t, testnode.Pause).GetPinned(), true)
}
