package translate

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

var dockerAcceptsName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]+$`)

// awkwardText is made of what breaks names, labels and JSON, and of our own keys.
func awkwardText(r *rand.Rand) string {
	pieces := []string{"a", "Z", "_", "/", "..", "\x00", "\n", `"`, "é", "😀", ";", "=", " ", annotationPrefix, TypeLabel, recordLabel, sandboxIDLabel}
	var text strings.Builder
	for range 1 + r.IntN(4) {
		text.WriteString(pieces[r.IntN(len(pieces))])
	}
	return text.String()
}

func awkwardMap(r *rand.Rand) map[string]string {
	m := map[string]string{}
	for range r.IntN(5) {
		m[awkwardText(r)] = awkwardText(r)
	}
	return m
}

// withImageLabels adds labels as Docker does: an image's fill the keys that ours leave free.
func withImageLabels(details container.InspectResponse, labels map[string]string) container.InspectResponse {
	for key, value := range labels {
		if _, ours := details.Config.Labels[key]; !ours {
			details.Config.Labels[key] = value
		}
	}
	return details
}

func TestSandboxesComeBackExactly(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		config := &runtimeapi.PodSandboxConfig{
			Metadata: &runtimeapi.PodSandboxMetadata{Name: awkwardText(r), Namespace: awkwardText(r), Uid: awkwardText(r), Attempt: r.Uint32()},
			Labels:   awkwardMap(r), Annotations: awkwardMap(r),
		}
		spec, err := sandboxSpec(config, capableNode)
		if err != nil || !dockerAcceptsName.MatchString(spec.Name) {
			t.Fatalf("%v gave the name %q, %v", config, spec.Name, err)
		}
		o := FromInspect(withImageLabels(inspected(t, spec), awkwardMap(r)), nil)
		got := SandboxEntry("", o.Sandbox, 0)
		want := &runtimeapi.PodSandbox{Metadata: config.GetMetadata(), Labels: config.GetLabels(), Annotations: config.GetAnnotations(), CreatedAt: 1}
		if !proto.Equal(got, want) || o.Adopted {
			t.Fatalf("got %v (adopted: %v), want %v", got, o.Adopted, want)
		}
	}
}

func TestContainersComeBackExactly(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	for range 300 {
		config := containerConfig(t, `log_path:"app/0.log" mounts{container_path:"/in/" host_path:"/out" readonly:true}`)
		config.Metadata = &runtimeapi.ContainerMetadata{Name: awkwardText(r), Attempt: r.Uint32()}
		config.Labels, config.Annotations = awkwardMap(r), awkwardMap(r)
		config.StopSignal = runtimeapi.Signal(1 + r.IntN(len(runtimeapi.Signal_name)-1))
		config.Linux = &runtimeapi.LinuxContainerConfig{Resources: &runtimeapi.LinuxContainerResources{CpuShares: r.Int64N(5000), Unified: awkwardMap(r)}}
		spec, err := containerSpec(t, config, capableNode)
		if err != nil || !dockerAcceptsName.MatchString(spec.Name) {
			t.Fatalf("%v gave the name %q, %v", config, spec.Name, err)
		}
		o := FromInspect(withImageLabels(inspected(t, spec), awkwardMap(r)), nil)
		want := &runtimeapi.ContainerStatus{
			Id: o.ID, Metadata: config.GetMetadata(), CreatedAt: 2, Labels: config.GetLabels(), Annotations: config.GetAnnotations(),
			Image: config.GetImage(), ImageId: testImage.ID, ImageRef: testImage.ID, Mounts: config.GetMounts(), LogPath: "/logs/app/0.log",
			Resources: &runtimeapi.ContainerResources{Linux: config.GetLinux().GetResources()}, StopSignal: config.GetStopSignal(),
			User: &runtimeapi.ContainerUser{Linux: &runtimeapi.LinuxContainerUser{SupplementalGroups: []int64{0, 10}}},
		}
		if got := ContainerStatus(o, o.Container.GetResources()); !proto.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
}

func TestTheRecordHoldsNoSecrets(t *testing.T) {
	spec, err := containerSpec(t, containerConfig(t, `envs{key:"TOKEN" value:"hunter2"} command:"hunter2" args:"hunter2"`), capableNode)
	record, decodeErr := decodeRecord(spec.Config.Labels[recordLabel])
	if err := errors.Join(err, decodeErr); err != nil || strings.Contains(record.String(), "hunter2") {
		t.Fatalf("record %v, %v", record, err)
	}
}

// This is what the first release wrote. It must stay readable for ever.
func TestTheFirstLabelFormatOpens(t *testing.T) {
	record, err := decodeRecord("1:ChsKEQoDd2ViEgJ1MRoEc2hvcCACEAEaBAoAEgA=")
	want := &runtimeapi.PodSandboxMetadata{Name: "web", Uid: "u1", Namespace: "shop", Attempt: 2}
	if err != nil || !proto.Equal(record.GetSandbox().GetMetadata(), want) || record.GetSandbox().GetCreatedAt() != 1 {
		t.Fatalf("got %v, %v", record, err)
	}
}

func TestLabelsFromAnImageMakeNoPod(t *testing.T) {
	spec, err := sandboxSpec(podConfig(t), capableNode)
	if err != nil {
		t.Fatal(err)
	}
	// As after `docker commit` and `docker run`.
	spec.Name, spec.Host = "eager_turing", &container.HostConfig{}
	if o := FromInspect(inspected(t, spec), nil); o != nil {
		t.Fatalf("it was taken for %+v", o)
	}
}

func TestAnUnreadableRecordFallsBackOnTheName(t *testing.T) {
	for _, label := range []string{"", "2:AAAA", "1:!", "1:", "1:/w=="} {
		spec, err := sandboxSpec(podConfig(t, `labels{key:"app" value:"web"}`), capableNode)
		if err != nil {
			t.Fatal(err)
		}
		spec.Config.Labels[recordLabel] = label
		o := FromInspect(inspected(t, spec), nil)
		if o.Damage == nil || o.Adopted || o.Sandbox.GetMetadata().GetUid() != "u1" || len(o.Sandbox.GetLabels()) != 1 {
			t.Errorf("%q gave %+v", label, o)
		}
	}
}

func TestStates(t *testing.T) {
	const never, early, late = "0001-01-01T00:00:00Z", "1970-01-01T00:00:01Z", "1970-01-01T00:00:02Z"
	const exited = runtimeapi.ContainerState_CONTAINER_EXITED
	for name, c := range map[string]struct {
		docker   container.State
		state    runtimeapi.ContainerState
		reason   string
		finished int64
	}{
		"created":            {container.State{Status: "created", StartedAt: never, FinishedAt: never}, runtimeapi.ContainerState_CONTAINER_CREATED, "", 0},
		"paused":             {container.State{Status: "paused", Running: true, StartedAt: early}, runtimeapi.ContainerState_CONTAINER_RUNNING, "", 0},
		"restarted":          {container.State{Status: "running", Running: true, StartedAt: late, FinishedAt: early}, runtimeapi.ContainerState_CONTAINER_RUNNING, "", 0},
		"failed to start":    {container.State{Status: "created", ExitCode: 127, StartedAt: never, FinishedAt: never}, exited, ReasonCannotRun, 2},
		"failed":             {container.State{Status: "exited", ExitCode: 3, StartedAt: early, FinishedAt: late}, exited, "Error", 2e9},
		"out of memory":      {container.State{Status: "exited", ExitCode: 137, OOMKilled: true, StartedAt: early, FinishedAt: late}, exited, "OOMKilled", 2e9},
		"child out of mem":   {container.State{Status: "exited", OOMKilled: true, StartedAt: early, FinishedAt: late}, exited, "Completed", 2e9},
		"ended before start": {container.State{Status: "exited", StartedAt: late, FinishedAt: early}, exited, "Completed", 2e9},
	} {
		spec, err := containerSpec(t, containerConfig(t), capableNode)
		if err != nil {
			t.Fatal(err)
		}
		details := inspected(t, spec)
		details.State = &c.docker
		if o := FromInspect(details, nil); o.State != c.state || o.Reason != c.reason || o.FinishedAt != c.finished {
			t.Errorf("%s: got %v, %q, finished at %d", name, o.State, o.Reason, o.FinishedAt)
		}
	}
}

func FuzzName(f *testing.F) {
	f.Add("app", "web", "shop", "u1", uint32(3))
	f.Add("a_b", "", "../\x00", "é", uint32(1<<32-1))
	f.Fuzz(func(t *testing.T, name, pod, namespace, uid string, attempt uint32) {
		parseName(name)
		made := dockerName(name, &runtimeapi.PodSandboxMetadata{Name: pod, Namespace: namespace, Uid: uid}, attempt)
		_, parsed, ok := parseName(made)
		if !dockerAcceptsName.MatchString(made) || !ok || parsed.GetAttempt() != attempt {
			t.Fatalf("%q parsed as %v, %v", made, parsed, ok)
		}
	})
}

func FuzzRecordLabel(f *testing.F) {
	f.Add("1:ChsKEQoDd2ViEgJ1MRoEc2hvcCACEAEaBAoAEgA=")
	f.Fuzz(func(t *testing.T, label string) {
		record, err := decodeRecord(label)
		if err == nil && record.GetSandbox().GetMetadata() == nil && record.GetContainer().GetMetadata() == nil {
			t.Fatalf("%q has no metadata", label)
		}
	})
}

// A checkpoint's ports decide which rules are deleted with its pod, so each must be read as it was written.
func FuzzCheckpoint(f *testing.F) {
	f.Add("web", "shop", false, uint8(1), int32(80), int32(8080), "127.0.0.1")
	f.Add(`"\`, "é", true, uint8(2), int32(0), int32(-1), "")
	f.Fuzz(func(t *testing.T, name, namespace string, hostNetwork bool, protocol uint8, containerPort, hostPort int32, hostIP string) {
		_, _ = ParseCheckpoint([]byte(name))
		name, namespace, hostIP = strings.ToValidUTF8(name, "?"), strings.ToValidUTF8(namespace, "?"), strings.ToValidUTF8(hostIP, "?")
		quote := func(text string) []byte {
			quoted, _ := json.Marshal(text) // A string always encodes.
			return quoted
		}
		port := &runtimeapi.PortMapping{Protocol: runtimeapi.Protocol(protocol % 3), ContainerPort: containerPort, HostPort: hostPort, HostIp: hostIP}
		file := fmt.Appendf(nil, `{"version":"v1","name":%s,"namespace":%s,"data":{"host_network":%t,`+
			`"port_mappings":[{"protocol":"%s","container_port":%d,"host_port":%d,"host_ip":%s}]},"checksum":1}`,
			quote(name), quote(namespace), hostNetwork, strings.ToLower(port.GetProtocol().String()), containerPort, hostPort, quote(hostIP))

		got, err := ParseCheckpoint(file)
		if err != nil || got.Name != name || got.Namespace != namespace || got.HostNetwork != hostNetwork || len(got.Ports) != 1 || !proto.Equal(got.Ports[0], port) {
			t.Fatalf("%s gave %+v, %v", file, got, err)
		}
		if torn, err := ParseCheckpoint(file[:len(file)/2]); err == nil {
			t.Fatalf("half of %s gave %+v", file, torn)
		}
	})
}
