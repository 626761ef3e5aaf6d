package translate

import (
	"errors"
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
	pieces := []string{"a", "Z", "_", "/", "..", "\x00", "\n", `"`, "é", "😀", ";", "=", " ", AnnotationPrefix, TypeLabel, RecordLabel, SandboxIDLabel}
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
		o := FromInspect(withImageLabels(inspected(t, spec), awkwardMap(r)), nil, nil)
		got := sandboxEntry("", o.Sandbox, 0)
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
		o := FromInspect(withImageLabels(inspected(t, spec), awkwardMap(r)), nil, nil)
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
	record, decodeErr := decodeRecord(spec.Config.Labels[RecordLabel])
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
		if o := FromInspect(details, nil, nil); o.Phase != c.state || o.Reason != c.reason || o.FinishedAt != c.finished {
			t.Errorf("%s: got %v, %q, finished at %d", name, o.Phase, o.Reason, o.FinishedAt)
		}
	}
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
