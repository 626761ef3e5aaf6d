//go:build integration

package e2e

import (
	"errors"
	"os/exec"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestRuntimeClassOfGVisor(t *testing.T) {
	t.Parallel()
	create(t, "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: gvisor}, handler: runsc}")
	create(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: for-gvisor}, data: {word: projected}}")
	p := createPod(t, "gvisor", `
runtimeClassName: gvisor
volumes: [{name: www, emptyDir: {}}, {name: config, configMap: {name: for-gvisor}}]
initContainers:
- name: init
  image: $BUSYBOX
  command: [cp, /config/word, /www/index.html]
  volumeMounts: [{name: www, mountPath: /www}, {name: config, mountPath: /config}]
containers:
- name: client
  image: $BUSYBOX
  command: [sh, -c, "trap exit TERM; until wget -qO- 127.0.0.1; do sleep 1; done; echo; sleep 86400 & wait"]
  readinessProbe: {exec: {command: [wget, -qO-, 127.0.0.1]}, periodSeconds: 1, timeoutSeconds: 30}
- name: server
  image: $BUSYBOX
  command: [sh, -c, "httpd -h /www; dd if=/dev/zero bs=60M count=1 | sleep 86400"]
  volumeMounts: [{name: www, mountPath: /www}]
  readinessProbe: {httpGet: {port: 80}, periodSeconds: 1, timeoutSeconds: 30}`)
	if !node.Dockerd.NamesShims {
		testnode.Eventually(t, func() error {
			return errorOfShell("kubectl describe " + p.object() + " | grep 'gVisor.*Docker 23'")
		})
		return
	}
	p.awaitReady(t)
	p.awaitLog(t, "projected")
	testnode.Contains(t, "its kernel's log", p.exec(t, "dmesg"), "gVisor")
	awaitPage(t, p.get(t, ".status.podIP"), "projected")
	forward := testnode.StartProcess(t, "port-forward", exec.Command("kubectl", "port-forward", p.object(), "18089:80"))
	defer forward.Kill(t)
	awaitPage(t, "127.0.0.1:18089", "projected")

	testnode.Eventually(t, func() error {
		for _, whole := range readSummary(t).Pods {
			if whole.PodRef.Name != string(p) {
				continue
			}
			memory := map[string]float64{}
			for _, c := range whole.Containers {
				memory[c.Name] = c.Memory.WorkingSetBytes
			}
			return errors.Join(between("the server's memory", memory["server"], 60*mib, 90*mib), between("the client's", memory["client"], 1, 30*mib),
				between("the pod's", whole.Memory.UsageBytes, 60*mib, 400*mib), between("what it has received", whole.Network.RxBytes, 1, mib))
		}
		return errors.New("the pod is not in the summary")
	})
	p.restart(t)
	testnode.Equal(t, "the server's restarts", p.get(t, ".status.containerStatuses[1].restartCount"), "0")
}

func errorOfShell(script string) error {
	_, err := testnode.Output(exec.Command("sh", "-ec", script))
	return err
}
