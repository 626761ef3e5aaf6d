//go:build integration && takeover

package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

var update = flag.Bool("update", false, "write the recordings of cri-dockerd's pods, rather than check them")

// retiredNetwork is unlike the node's own, so that a test can tell which config a pod was freed with.
const retiredNetwork = `{"cniVersion": "1.0.0", "name": "retired", "plugins": [
	{"type": "bridge", "bridge": "cni9", "isGateway": true, "ipMasq": true, "ipam": {"type": "host-local", "subnet": "10.99.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}},
	{"type": "portmap", "capabilities": {"portMappings": true}}]}`

// The takeover tests that need no cri-dockerd rest on these recordings.
func TestTakeoverRecordingsMatchCRIDockerd(t *testing.T) {
	testnode.WriteFile(t, testnode.CNIConfigFile, retiredNetwork)
	t.Cleanup(func() { testnode.WriteFile(t, testnode.CNIConfigFile, testnode.CNIConfig) })
	useCRIDockerd(t)
	// A container names its image by id if that was present, as for web, and by digest after a pull, as for host.
	node.Pull(t, testnode.Busybox)
	const common = `
automountServiceAccountToken: false
dnsPolicy: None
dnsConfig: {nameservers: [10.96.0.10], searches: [default.svc.cluster.local], options: [{name: ndots, value: "5"}]}`
	web := createPod(t, "web", common+`
volumes: [{name: data, emptyDir: {}}]
containers:
- name: app
  image: $BUSYBOX
  command: [sh, -c, "if mkdir /data/once 2>/dev/null; then echo first attempt; exit 3; fi; echo served >/var/www/page; httpd -p 80 -h /var/www; echo before; `+testnode.Idle+`"]
  resources: {requests: {cpu: 10m}, limits: {cpu: 500m, memory: 64Mi}}
  ports: [{containerPort: 80, hostPort: `+testnode.RecordedHostPort+`}]
  volumeMounts: [{name: data, mountPath: /data}]
- name: late
  image: $BUSYBOX
  command: [sh, -c, "echo started late; `+testnode.Idle+`"]`)
	host := createPod(t, "host", common+"\nhostNetwork: true\ncontainers: [{name: agent, image: $BUSYBOX, imagePullPolicy: Always, command: $IDLE}]")
	web.await(t, ".status.containerStatuses[0].restartCount", "1")

	for _, p := range []pod{web, host} {
		p.awaitReady(t)
		file, recording := "../testdata/cri-dockerd/"+string(p)+".json", record(t, p)
		if *update {
			testnode.WriteFile(t, file, recording)
		}
		diff := exec.Command("diff", "-u", file, "-")
		diff.Stdin = strings.NewReader(recording)
		if changes, err := testnode.Output(diff); err != nil {
			t.Errorf("cri-dockerd stores something other than the recording, which TESTFLAGS=-update rewrites: %v\n%s", err, changes)
		}
	}
}

// These differ on every run, and nothing needs to fill them in again.
var (
	timeSeen       = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)`)
	terminationLog = regexp.MustCompile(`(/containers/\w+/)[0-9a-f]{8}"`)
)

// record returns a testnode.RecordedPod in JSON.
func record(t *testing.T, p pod) string {
	id := testnode.Crictl(t, "pods", "--quiet", "--name", "^"+string(p)+"$")
	reply, err := node.Runtime.PodSandboxStatus(t.Context(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: id})
	testnode.Must(t, err)
	status := reply.GetStatus()
	recorded := testnode.RecordedPod{
		Reported: &runtimeapi.PodSandboxConfig{
			Metadata: status.GetMetadata(), Labels: status.GetLabels(), Annotations: status.GetAnnotations(),
			Linux: &runtimeapi.LinuxPodSandboxConfig{
				SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{NamespaceOptions: status.GetLinux().GetNamespaces().GetOptions()},
			},
		},
		Pause:      recordDocker(t, id),
		ResolvConf: testnode.ReadFile(t, testnode.Docker(t, "inspect", "--format", "{{.ResolvConfPath}}", id)),
		Checkpoint: json.RawMessage(testnode.ReadFile(t, "/var/lib/cri-dockerd/sandbox/"+id)),
		CNICache:   map[string]map[string]json.RawMessage{},
		Containers: map[string]testnode.RecordedContainer{},
	}
	files, err := filepath.Glob("/var/lib/cni/cache/results/*" + id + "*")
	testnode.Must(t, err)
	for _, file := range files {
		var entry map[string]json.RawMessage
		testnode.Must(t, json.Unmarshal([]byte(testnode.ReadFile(t, file)), &entry))
		delete(entry, "result")
		recorded.CNICache[filepath.Base(file)] = entry
	}

	image := node.Image(t, testnode.Busybox)
	variables := []string{
		id, testnode.RecordedSandboxID, status.GetMetadata().GetUid(), testnode.RecordedUID,
		image.GetRepoDigests()[0], testnode.RecordedImageDigest, image.GetId(), testnode.RecordedImageID, testnode.Pause, testnode.RecordedPauseImage,
	}
	for containerID := range strings.FieldsSeq(testnode.Crictl(t, "ps", "--all", "--quiet", "--pod", id)) {
		reply, err := node.Runtime.ContainerStatus(t.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: containerID})
		testnode.Must(t, err)
		status := testnode.LastingStatus(reply.GetStatus())
		link, err := os.Readlink(status.GetLogPath())
		testnode.Must(t, err)
		recorded.Containers[fmt.Sprint(status.GetMetadata().GetName(), "/", status.GetMetadata().GetAttempt())] =
			testnode.RecordedContainer{Reported: status, Docker: recordDocker(t, containerID), LogLink: link}
		variables = append(variables, containerID, testnode.RecordedContainerID)
	}

	encoded, err := json.MarshalIndent(recorded, "", " ")
	testnode.Must(t, err)
	text := strings.NewReplacer(variables...).Replace(string(encoded))
	text = timeSeen.ReplaceAllString(text, "2000-01-01T00:00:00.000000000Z")
	return terminationLog.ReplaceAllString(text, `${1}00000000"`) + "\n"
}

func recordDocker(t *testing.T, id string) (c testnode.RecordedDockerContainer) {
	testnode.Must(t, json.Unmarshal([]byte(testnode.Docker(t, "inspect", "--format", "{{json .}}", id)), &c))
	slices.Sort(c.Config.Env)
	// These depend on the machine. Without them, Docker takes its defaults.
	host := c.HostConfig
	host.OomScoreAdj, host.OomKillDisable, host.CgroupnsMode, host.MaskedPaths = 0, nil, "", nil
	return c
}
