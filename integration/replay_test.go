//go:build integration

package integration

import (
	"crypto/rand"
	"embed"
	"encoding/json"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/docker/docker/client"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// Where cri-dockerd keeps things by default.
const (
	legacyCheckpoints = "/var/lib/cri-dockerd/sandbox"
	legacyCNICache    = "/var/lib/cni/cache"
)

//go:embed testdata/cri-dockerd
var recordings embed.FS

// A legacyPod is set up from a recording of what a real cri-dockerd stored.
type legacyPod struct {
	*testnode.Pod
	recorded testnode.RecordedPod
	ip       string
}

type legacyContainer struct {
	*testnode.Container
	// reported is the status that cri-dockerd gave.
	reported *runtimeapi.ContainerStatus
}

func dockerClient(t *testing.T, endpoint string) *client.Client {
	docker, err := client.NewClientWithOpts(client.WithHost(endpoint), client.WithAPIVersionNegotiation())
	testnode.Must(t, err)
	t.Cleanup(func() { _ = docker.Close() })
	return docker
}

func createRecorded(t *testing.T, c testnode.RecordedDockerContainer) string {
	created, err := dockerClient(t, "unix://"+testnode.DockerSocket).ContainerCreate(t.Context(), c.Config, c.HostConfig, nil, nil, c.Name)
	testnode.Must(t, err)
	return created.ID
}

// runLegacySandbox starts the pause container of a recorded pod, and writes its checkpoint.
func runLegacySandbox(t *testing.T, name string, hostPort int) *legacyPod {
	recording, err := recordings.ReadFile("testdata/cri-dockerd/" + name + ".json")
	testnode.Must(t, err)
	uid := strings.ToLower(rand.Text())
	imageID, digest, _ := strings.Cut(testnode.Docker(t, "image", "inspect", "-f", "{{.Id}} {{index .RepoDigests 0}}", testnode.Busybox), " ")
	load := func(sandboxID string) (pod testnode.RecordedPod) {
		testnode.Must(t, json.Unmarshal([]byte(strings.NewReplacer(
			testnode.RecordedUID, uid, testnode.RecordedSandboxID, sandboxID, testnode.RecordedHostPort, strconv.Itoa(hostPort),
			testnode.RecordedImageID, imageID, testnode.RecordedImageDigest, digest, testnode.RecordedPauseImage, testnode.Pause,
		).Replace(string(recording))), &pod))
		return pod
	}
	id := createRecorded(t, load("").Pause)
	recorded := load(id)
	testnode.Docker(t, "start", id)
	testnode.WriteFile(t, testnode.Docker(t, "inspect", "-f", "{{.ResolvConfPath}}", id), recorded.ResolvConf)
	testnode.WriteFile(t, filepath.Join(legacyCheckpoints, id), toJSON(t, recorded.Checkpoint))

	// The kubelet sends the pod's config again with each new container.
	config := proto.CloneOf(recorded.Reported)
	config.LogDirectory = "/var/log/pods/default_" + name + "_" + uid
	config.Linux.CgroupParent = recorded.Pause.HostConfig.CgroupParent
	if !recorded.Pause.HostConfig.NetworkMode.IsHost() {
		config.Hostname = recorded.Pause.Config.Hostname
	}
	return &legacyPod{Pod: node.ExistingPod(t, id, config), recorded: recorded}
}

// runLegacyPod runs the recorded pod that has a host port. Its network, "retired", is not in the node's CNI
// folder, so only the config in CNI's cache can free what it holds.
func runLegacyPod(t *testing.T, hostPort int) *legacyPod {
	p := runLegacySandbox(t, "web", hostPort)
	for name, file := range p.recorded.CNICache {
		entry := p.cacheEntry(t, strings.TrimSuffix(name, "-"+p.ID+"-eth0"))
		file["result"] = json.RawMessage(toJSON(t, p.attach(t, entry.Config, entry)))
		testnode.WriteFile(t, filepath.Join(legacyCNICache, "results", name), toJSON(t, file))
	}
	return p
}

// A cacheEntry says what cri-dockerd asked of one CNI network.
type cacheEntry struct {
	Config         []byte
	IfName         string
	CNIArgs        [][2]string
	CapabilityArgs map[string]any
}

func (p *legacyPod) cacheEntry(t *testing.T, network string) (entry cacheEntry) {
	file, ok := p.recorded.CNICache[network+"-"+p.ID+"-eth0"]
	if !ok {
		t.Fatalf("the recording has no network %s", network)
	}
	testnode.Must(t, json.Unmarshal([]byte(toJSON(t, file)), &entry))
	return entry
}

// attach makes the CNI call that cri-dockerd made, and leaves nothing in the node's CNI cache.
func (p *legacyPod) attach(t *testing.T, config []byte, entry cacheEntry) types.Result {
	list, err := libcni.NetworkConfFromBytes(config)
	testnode.Must(t, err)
	result, err := libcni.NewCNIConfigWithCacheDir([]string{testnode.CNIBinDir}, t.TempDir(), nil).AddNetworkList(t.Context(), list, &libcni.RuntimeConf{
		ContainerID: p.ID, NetNS: "/proc/" + testnode.Docker(t, "inspect", "-f", "{{.State.Pid}}", p.ID) + "/ns/net",
		IfName: entry.IfName, Args: entry.CNIArgs, CapabilityArgs: entry.CapabilityArgs,
	})
	testnode.Must(t, err)
	// The loopback network answers in an older format.
	if result, ok := result.(*current.Result); ok {
		p.ip = result.IPs[0].Address.IP.String()
	}
	return result
}

// create makes one of the recorded containers. The suffix is what cri-dockerd adds to a name that is taken.
func (p *legacyPod) create(t *testing.T, key, suffix string) *legacyContainer {
	recorded, ok := p.recorded.Containers[key]
	if !ok {
		t.Fatalf("the recording has no container %s", key)
	}
	// These are the kubelet's to make.
	testnode.Must(t, os.MkdirAll(path.Dir(recorded.Reported.GetLogPath()), 0o755))
	for _, mount := range recorded.Docker.HostConfig.Mounts {
		if strings.Contains(mount.Source, "/volumes/") {
			testnode.Must(t, os.MkdirAll(mount.Source, 0o755))
		} else {
			testnode.WriteFile(t, mount.Source, "")
		}
	}
	recorded.Docker.Name += suffix
	recorded.Docker.Config.Hostname = "" // Docker copies it from the pause container at the start.
	config := &runtimeapi.ContainerConfig{Metadata: recorded.Reported.GetMetadata(), LogPath: key + ".log"}
	return &legacyContainer{p.ExistingContainer(createRecorded(t, recorded.Docker), config), recorded.Reported}
}

func (p *legacyPod) run(t *testing.T, key, suffix string) *legacyContainer {
	c := p.create(t, key, suffix)
	testnode.Docker(t, "start", c.ID)
	testnode.Must(t, os.Symlink(strings.ReplaceAll(p.recorded.Containers[key].LogLink, testnode.RecordedContainerID, c.ID), c.LogPath))
	return c
}

func toJSON[T any](t *testing.T, value T) string {
	text, err := json.Marshal(value)
	testnode.Must(t, err)
	return string(text)
}
