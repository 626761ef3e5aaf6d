//go:build integration

package parity

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// outcome names the first call that failed, or says that none did.
const outcome = "outcome"

// An observation is one shape's life on one runtime.
type observation struct {
	*testing.T
	cri   *testnode.CRI
	facts facts

	podID, containerID string
}

func observe(t *testing.T, cri *testnode.CRI, s shape, r requests) facts {
	o := &observation{T: t, cri: cri, facts: facts{outcome: "runs"}}
	config := r.containerOn(t, cri)
	if s.cni != nil {
		o.facts["NetworkReady"] = fmt.Sprint(cri.Condition(runtimeapi.NetworkReady) == nil)
		testnode.Must(t, os.RemoveAll(spyLog))
	}
	o.live(s, r, config)
	if o.podID != "" {
		ctx := context.WithoutCancel(t.Context())
		_, err := cri.Runtime.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: o.podID})
		if o.succeeds("StopPodSandbox", err) {
			o.podStatus("stopped pod")
			_, err = cri.Runtime.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: o.podID})
			o.succeeds("RemovePodSandbox", err)
		}
	}
	if s.cni != nil {
		o.pluginCalls()
	}
	// Each runtime has ids and addresses of its own.
	ids := strings.NewReplacer(cmp.Or(o.podID, "POD"), "POD", cmp.Or(o.containerID, "CONTAINER"), "CONTAINER",
		config.GetImage().GetImage(), "IMAGE", cmp.Or(config.GetMounts()[1].GetImage().GetImage(), "VOLUME"), "VOLUME")
	for name, value := range o.facts {
		value = ids.Replace(digests.ReplaceAllString(value, "@DIGEST"))
		o.facts[name] = addresses.ReplaceAllString(value, "${1}N")
	}
	return o.facts
}

var (
	digests   = regexp.MustCompile(`@sha256:[0-9a-f]{64}`)
	addresses = regexp.MustCompile(`(10\.(?:88|89|90)\.|fd00:88::)[0-9a-f.]+`)
)

func (o *observation) succeeds(call string, err error) bool {
	if err != nil {
		o.Logf("%s: %s: %v", o.cri.Conn.Target(), call, err)
		if o.facts[outcome] == "runs" {
			o.facts[outcome] = call + " fails"
		}
	}
	return err == nil
}

func (o *observation) live(s shape, r requests, config *runtimeapi.ContainerConfig) {
	ctx, runtime := o.Context(), o.cri.Runtime
	pod, err := runtime.RunPodSandbox(ctx, &runtimeapi.RunPodSandboxRequest{Config: r.pod})
	if !o.succeeds("RunPodSandbox", err) {
		return
	}
	o.podID = pod.GetPodSandboxId()
	podPID := o.podStatus("pod")
	if options := config.GetLinux().GetSecurityContext().GetNamespaceOptions(); options.GetPid() == runtimeapi.NamespaceMode_TARGET {
		options.TargetId = o.cri.ExistingPod(o, o.podID, r.pod).Run(o, "target", testnode.Idle).ID
	}
	created, err := runtime.CreateContainer(ctx, &runtimeapi.CreateContainerRequest{PodSandboxId: o.podID, Config: config, SandboxConfig: r.podLater})
	if !o.succeeds("CreateContainer", err) {
		return
	}
	o.containerID = created.GetContainerId()
	o.containerStatus("created")
	if _, err = runtime.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: o.containerID}); !o.succeeds("StartContainer", err) {
		return
	}
	if s.update != "" {
		update := &runtimeapi.UpdateContainerResourcesRequest{ContainerId: o.containerID, Linux: parse(o.T, &runtimeapi.LinuxContainerResources{}, s.update)}
		if _, err = runtime.UpdateContainerResources(ctx, update); !o.succeeds("UpdateContainerResources", err) {
			return
		}
	}
	if s.exits {
		testnode.Eventually(o, func() error {
			o.containerStatus("exited")
			return testnode.Is("the state", o.facts["exited.state"], "CONTAINER_EXITED")
		})
		o.facts["log"] = testnode.Crictl(o, "--runtime-endpoint", o.cri.Conn.Target(), "logs", o.containerID)
		return
	}
	o.process(o.containerStatus("running"), podPID)
	o.exec(s.look)
	if s.probe != nil {
		reply, err := runtime.ExecSync(ctx, &runtimeapi.ExecSyncRequest{ContainerId: o.containerID, Cmd: s.probe, Timeout: 100})
		o.facts["probe"] = fmt.Sprintf("error %v, code %d, output %q", err != nil, reply.GetExitCode(), reply.GetStdout())
	}
	o.lists(r.image)
	if _, err = runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: o.containerID}); o.succeeds("StopContainer", err) {
		o.containerStatus("stopped")
	}
}

func (o *observation) podStatus(prefix string) (pid int) {
	reply, err := o.cri.Runtime.PodSandboxStatus(o.Context(), &runtimeapi.PodSandboxStatusRequest{PodSandboxId: o.podID, Verbose: true})
	testnode.Must(o, err)
	o.flatten(prefix, reply.GetStatus())
	info := o.info(reply.GetInfo())
	if prefix == "pod" {
		o.facts["pod.info.pid"] = fmt.Sprint(info.Pid > 0)
		o.facts["pod.info.cgroupsPath"] = info.RuntimeSpec.Linux.CgroupsPath
		o.namespacesOf("pod.info", info.RuntimeSpec)
	}
	return info.Pid
}

func (o *observation) containerStatus(prefix string) (pid int) {
	reply, err := o.cri.Runtime.ContainerStatus(o.Context(), &runtimeapi.ContainerStatusRequest{ContainerId: o.containerID, Verbose: true})
	testnode.Must(o, err)
	o.flatten(prefix, reply.GetStatus())
	info := o.info(reply.GetInfo())
	if prefix != "running" {
		return info.Pid
	}
	spec, privileged := info.RuntimeSpec, info.Config.Linux.SecurityContext.Privileged
	if o.cri != peer.CRI && (info.Privileged == nil || *info.Privileged != privileged) {
		o.Errorf("the verbose status gives privileged as both %v and %v", info.Privileged, privileged)
	}
	o.facts["info.privileged"], o.facts["info.sandboxID"], o.facts["info.cgroupsPath"] = fmt.Sprint(privileged), info.SandboxID, spec.Linux.CgroupsPath
	o.facts["info.process"] = fmt.Sprint(spec.Process.User.UID, spec.Process.User.GID, filepath.Clean(spec.Process.Cwd), spec.Process.Terminal, spec.Process.NoNewPrivileges, spec.Root.Readonly)
	o.facts["info.limits"] = asJSON(o, spec.Linux.Resources.CPU) + asJSON(o, spec.Linux.Resources.Memory.Limit)
	for _, key := range []string{"container-type", "container-name", "sandbox-id", "sandbox-name", "sandbox-namespace", "sandbox-uid", "image-name"} {
		o.facts["info.annotations."+key] = spec.Annotations["io.kubernetes.cri."+key]
	}
	for _, m := range spec.Mounts {
		if strings.HasPrefix(m.Source, fixtures) {
			o.facts["info.mounts."+m.Destination] = fmt.Sprint("read-only ", slices.Contains(m.Options, "ro") || slices.Contains(m.Options, "rro"))
		}
	}
	o.namespacesOf("info", spec)
	return info.Pid
}

// verboseInfo is what agents read of a verbose status.
type verboseInfo struct {
	Pid         int
	SandboxID   string
	Privileged  *bool
	RuntimeSpec specs.Spec
	Config      struct {
		Linux struct {
			SecurityContext struct{ Privileged bool } `json:"security_context"`
		}
	}
}

func (o *observation) info(texts map[string]string) verboseInfo {
	if o.cri != peer.CRI && strings.Contains(fmt.Sprint(texts), secret) {
		o.Errorf("the verbose status holds the value of a variable: %v", texts)
	}
	info := verboseInfo{RuntimeSpec: specs.Spec{
		Process: &specs.Process{}, Root: &specs.Root{},
		Linux: &specs.Linux{Resources: &specs.LinuxResources{Memory: &specs.LinuxMemory{}}},
	}}
	testnode.Must(o, json.Unmarshal([]byte(texts["info"]), &info))
	return info
}

func (o *observation) namespacesOf(prefix string, spec specs.Spec) {
	for _, namespace := range spec.Linux.Namespaces {
		o.facts[prefix+".namespaces."+string(namespace.Type)] = "listed"
	}
}

func (o *observation) lists(image string) {
	pods, err := o.cri.Runtime.ListPodSandbox(o.Context(), &runtimeapi.ListPodSandboxRequest{Filter: &runtimeapi.PodSandboxFilter{Id: o.podID}})
	testnode.Must(o, err)
	o.flatten("list", pods)
	containers, err := o.cri.Runtime.ListContainers(o.Context(), &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{Id: o.containerID}})
	testnode.Must(o, err)
	o.flatten("list", containers)
	status := o.cri.Image(o, image)
	status.Size = min(status.GetSize(), 1) // The stores count it differently.
	o.flatten("image", status)
}

// flatten makes a fact of each field that is set.
func (o *observation) flatten(prefix string, message proto.Message) {
	message.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		name := prefix + "." + string(field.Name())
		put := func(name string, value protoreflect.Value) {
			switch {
			case field.Message() != nil && !field.IsMap():
				o.flatten(name, value.Message().Interface())
			case field.Enum() != nil:
				o.facts[name] = string(field.Enum().Values().ByNumber(value.Enum()).Name())
			case strings.HasSuffix(name, "_at"):
				o.facts[name] = "set"
			default:
				o.facts[name] = value.String()
			}
		}
		switch {
		case field.IsList():
			for i := range value.List().Len() {
				put(fmt.Sprintf("%s[%d]", name, i), value.List().Get(i))
			}
		case field.IsMap():
			value.Map().Range(func(key protoreflect.MapKey, value protoreflect.Value) bool {
				put(name+"."+key.String(), value)
				return true
			})
		default:
			put(name, value)
		}
		return true
	})
}

func asJSON[T any](t testnode.T, value T) string {
	text, err := json.Marshal(value)
	testnode.Must(t, err)
	return string(text)
}
