//go:build integration

package faults

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// hollow fills a request down to depth with messages that are present but empty, and gives it real ids.
func hollow(message protoreflect.Message, depth int, in instance) proto.Message {
	ids := map[protoreflect.Name]string{"pod_sandbox_id": in.sandboxID, "container_id": in.containerID}
	fields := message.Descriptor().Fields()
	for i := 0; i < fields.Len() && depth > 0; i++ {
		switch field := fields.Get(i); {
		case ids[field.Name()] != "" && field.Kind() == protoreflect.StringKind:
			message.Set(field, protoreflect.ValueOfString(ids[field.Name()]))
		case depth == 1 || field.Message() == nil || field.IsMap():
		case field.IsList():
			hollow(message.Mutable(field).List().AppendMutable().Message(), depth-1, in)
		default:
			hollow(message.Mutable(field).Message(), depth-1, in)
		}
	}
	return message.Interface()
}

// wantNoAccident accepts a reply or a deliberate refusal.
func wantNoAccident(t *testing.T, what string, err error) {
	t.Helper()
	deliberate := []codes.Code{codes.OK, codes.InvalidArgument, codes.NotFound, codes.FailedPrecondition}
	if !slices.Contains(deliberate, status.Code(err)) {
		t.Errorf("%s: %v", what, err)
	}
}

// unimplemented are the only RPCs that dockshim doesn't serve.
var unimplemented = []protoreflect.Name{"CheckpointContainer", "CheckpointPod", "RestorePod"}

func TestEmptyMessagesToEveryRPC(t *testing.T) {
	r := newRig(t, fake)
	bystander, target := newPod(t, testnode.Idle), newPod(t, testnode.Idle).onHostNetwork()
	before := bystander.run(t)
	services := (&runtimeapi.VersionRequest{}).ProtoReflect().Descriptor().ParentFile().Services()
	for s := range services.Len() {
		for m := range services.Get(s).Methods().Len() {
			method := services.Get(s).Methods().Get(m)
			for depth := range 6 {
				request := hollow(dynamicpb.NewMessage(method.Input()), depth, target.run(t))
				what, err := fmt.Sprintf("%s(%v)", method.Name(), request), invoke(t, method, request)
				if slices.Contains(unimplemented, method.Name()) {
					testnode.Equal(t, what, status.Code(err), codes.Unimplemented)
				} else {
					wantNoAccident(t, what, err)
				}
			}
		}
	}
	bystander.stillIs(t, before)
	r.check(t)
}

// invoke calls any method, and waits for its first reply.
func invoke(t *testing.T, method protoreflect.MethodDescriptor, request proto.Message) error {
	limit := testnode.Timeout
	endless := method.Name() == "GetContainerEvents"
	if endless {
		limit = 100 * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	stream, err := node.Conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: method.IsStreamingServer()}, fmt.Sprintf("/%s/%s", method.Parent().FullName(), method.Name()))
	if err == nil {
		_ = stream.SendMsg(request) // RecvMsg has the error
		err = stream.RecvMsg(dynamicpb.NewMessage(method.Output()))
	}
	if errors.Is(err, io.EOF) || endless && status.Code(err) == codes.DeadlineExceeded {
		return nil
	}
	return err
}

// eachOmission calls try with copies of a request that each lack one of its fields, at any depth.
func eachOmission[M proto.Message](request M, try func(M)) {
	var walk func(protoreflect.Message)
	walk = func(message protoreflect.Message) {
		for i := range message.Descriptor().Fields().Len() {
			field := message.Descriptor().Fields().Get(i)
			if !message.Has(field) {
				continue
			}
			whole := proto.Clone(message.Interface())
			message.Clear(field)
			try(proto.CloneOf(request))
			message.Set(field, whole.ProtoReflect().Get(field))
			if field.Message() != nil && field.Cardinality() != protoreflect.Repeated {
				walk(message.Mutable(field).Message())
			}
		}
	}
	walk(request.ProtoReflect())
}

func TestEachFieldLeftOut(t *testing.T) {
	r, ctx := newRig(t, fake), t.Context()
	p := newPod(t, testnode.Idle)
	p.sandbox.PortMappings = nil
	eachOmission(&runtimeapi.RunPodSandboxRequest{Config: proto.CloneOf(p.sandbox)}, func(request *runtimeapi.RunPodSandboxRequest) {
		wantNoAccident(t, request.String(), errorOf(node.Runtime.RunPodSandbox(ctx, request)))
		testnode.Must(t, errors.Join(poll(ctx), removePods(ctx, nil)))
	})
	sandboxID, err := p.runSandbox(ctx, 0)
	testnode.Must(t, err)
	eachOmission(&runtimeapi.CreateContainerRequest{PodSandboxId: sandboxID, Config: p.container, SandboxConfig: p.sandbox}, func(request *runtimeapi.CreateContainerRequest) {
		reply, err := node.Runtime.CreateContainer(ctx, request)
		wantNoAccident(t, request.String(), err)
		if err == nil {
			id := reply.GetContainerId()
			testnode.Must(t, errors.Join(startContainer(ctx, id), poll(ctx), removeContainer(ctx, id)))
		}
	})
	r.check(t)
}

func TestNamesStayInTheirFolders(t *testing.T) {
	r, ctx := newRig(t, fake), t.Context()
	// From any folder that dockshim writes to, these lead to a place under /var or /run, which are the node's own.
	names := []string{"..", "../escaped", "a/../../escaped", r.dir + "/escaped", "escaped\x00", "../escaped\n"}
	fields := map[string]func(*pod, string){
		"pod name":       func(p *pod, s string) { p.sandbox.Metadata.Name = s },
		"namespace":      func(p *pod, s string) { p.sandbox.Metadata.Namespace = s },
		"uid":            func(p *pod, s string) { p.sandbox.Metadata.Uid = s },
		"container name": func(p *pod, s string) { p.container.Metadata.Name = s },
		"log path":       func(p *pod, s string) { p.container.LogPath = s + "/0.log" },
	}
	for field, set := range fields {
		for _, name := range names {
			p := newPod(t, testnode.Idle).onHostNetwork()
			set(p, name)
			in, err := p.sync(ctx)
			wantNoAccident(t, fmt.Sprintf("%s %q", field, name), err)
			if err == nil && !strings.HasPrefix(in.logPath, p.sandbox.GetLogDirectory()+"/") {
				t.Errorf("with the %s %q the log is at %s", field, name, in.logPath)
			}
			if found := testnode.Command(t, "find", r.dir, "/run", "/var/log", "-xdev", "-name", "*escaped*", "-not", "-path", p.sandbox.GetLogDirectory()+"/*"); found != "" {
				t.Fatalf("the %s %q made %s", field, name, found)
			}
			testnode.Must(t, errors.Join(p.remove(ctx), os.RemoveAll(p.sandbox.GetLogDirectory())))
		}
	}

	// An id is a name too, of a file and of a Docker request's path.
	bystander := newPod(t, testnode.Idle)
	before := bystander.run(t)
	victim := r.dir + "/victim"
	testnode.WriteFile(t, victim, "")
	for _, id := range []string{"../../victim", "..", ".", "x/../" + before.containerID, "../sandboxes/" + before.sandboxID, "\x00"} {
		for _, call := range []func(context.Context, string) error{stopContainer, removeContainer, stopSandbox, removeSandbox} {
			wantNoAccident(t, fmt.Sprintf("id %q", id), call(ctx, id))
		}
	}
	for _, name := range []string{"../containers/" + before.containerID, "x/../../containers/" + before.containerID} {
		image := &runtimeapi.ImageSpec{Image: name}
		wantNoAccident(t, name, errorOf(node.Images.RemoveImage(ctx, &runtimeapi.RemoveImageRequest{Image: image})))
		if reply, _ := node.Images.ImageStatus(ctx, &runtimeapi.ImageStatusRequest{Image: image}); reply.GetImage() != nil {
			t.Errorf("%s was taken for an image: %v", name, reply)
		}
	}
	testnode.ReadFile(t, victim)
	bystander.stillIs(t, before)
}

func TestSeparatorsAreRefused(t *testing.T) {
	r := newRig(t, fake)
	for field, set := range map[string]func(*runtimeapi.PodSandboxConfig, string){
		"hostname": func(c *runtimeapi.PodSandboxConfig, s string) { c.Hostname += s },
		"servers":  func(c *runtimeapi.PodSandboxConfig, s string) { c.DnsConfig.Servers[0] += s },
		"searches": func(c *runtimeapi.PodSandboxConfig, s string) { c.DnsConfig.Searches[0] += s },
		"options":  func(c *runtimeapi.PodSandboxConfig, s string) { c.DnsConfig.Options = []string{"ndots:5" + s} },
	} {
		for _, suffix := range []string{"\nnameserver", "\rx", "\x00"} {
			p := newPod(t, testnode.Idle)
			set(p.sandbox, suffix)
			testnode.WantCode(t, errorOf(p.runSandbox(t.Context(), 0)), codes.InvalidArgument, field)
		}
	}
	for field, set := range map[string]func(*runtimeapi.PodSandboxMetadata, string){
		"name":      func(m *runtimeapi.PodSandboxMetadata, s string) { m.Name += s },
		"namespace": func(m *runtimeapi.PodSandboxMetadata, s string) { m.Namespace += s },
		"uid":       func(m *runtimeapi.PodSandboxMetadata, s string) { m.Uid += s },
	} {
		p := newPod(t, testnode.Idle)
		set(p.sandbox.GetMetadata(), ";IP=10.88.200.200")
		id, err := p.runSandbox(t.Context(), 0)
		if err != nil {
			testnode.WantCode(t, err, codes.InvalidArgument, field)
		}
		for _, call := range r.cni.Calls(id) {
			if strings.Contains(call.Args, ";IP=") {
				t.Errorf("the %s became a CNI argument: %s", field, call.Args)
			}
		}
	}
}

// importImage makes an image out of one entry, which is zeros if it is a regular file.
func importImage(t *testing.T, tag string, entry tar.Header) {
	t.Helper()
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	testnode.Must(t, errors.Join(archive.WriteHeader(&entry), errorOf(archive.Write(make([]byte, entry.Size))), archive.Close()))
	command := exec.Command("docker", "import", "-", tag)
	command.Stdin = &layer
	testnode.Must(t, errorOf(testnode.Output(command)))
}

func peakMemory(t *testing.T) int {
	status := testnode.ReadFile(t, fmt.Sprint("/proc/", node.Shim.PID(), "/status"))
	kilobytes, err := strconv.Atoi(regexp.MustCompile(`VmHWM:\s+(\d+)`).FindStringSubmatch(status)[1])
	testnode.Must(t, err)
	return kilobytes << 10
}

func TestHostileFilesInAContainer(t *testing.T) {
	r := newRig(t, direct)
	host := newPod(t, testnode.Idle).onHostNetwork()
	in := host.run(t)
	const large = 48 << 20
	// The node's passwd file is small and valid, so that following a link to it would find the user.
	outside, largeOutside := r.dir+"/passwd", r.dir+"/large"
	testnode.WriteFile(t, outside, "intruder:x:4242:4242::/:/bin/sh\n")
	testnode.WriteFile(t, largeOutside, strings.Repeat("\n", large))
	peak := peakMemory(t)

	for name, c := range map[string]struct {
		passwd tar.Header
		cause  string
	}{
		"link":    {tar.Header{Name: "etc/passwd", Typeflag: tar.TypeSymlink, Linkname: outside}, "intruder"},
		"climber": {tar.Header{Name: "etc/passwd", Typeflag: tar.TypeSymlink, Linkname: strings.Repeat("../", 12) + outside}, "intruder"},
		"loop":    {tar.Header{Name: "etc/passwd", Typeflag: tar.TypeSymlink, Linkname: "passwd"}, "links"},
		"fifo":    {tar.Header{Name: "etc/passwd", Typeflag: tar.TypeFifo}, "not a regular file"},
		"large":   {tar.Header{Name: "etc/passwd", Size: large}, "at most"},
	} {
		importImage(t, "hostile/"+name, c.passwd)
		p := host.sibling()
		p.container.Image.Image, p.container.Linux.SecurityContext.RunAsUsername = "hostile/"+name, "intruder"
		ctx, cancel := context.WithTimeout(t.Context(), testnode.Timeout)
		if _, err := p.create(ctx, in.sandboxID, 0); !strings.Contains(status.Convert(err).Message(), c.cause) {
			t.Errorf("%s: got %v, want a refusal that says %q", name, err, c.cause)
		}
		cancel()
	}

	// A tree deeper than any path can name, with links to the node's root and to the large file outside.
	digger := host.sibling()
	digger.container.Command = []string{"sh", "-ec", `ln -s / /tmp/root; ln -s ` + largeOutside + ` /tmp/link; mkfifo /tmp/fifo; cd /tmp
		chain=$(printf 'd/%.0s' $(seq 500)); mkdir top
		for i in 1 2 3 4 5; do mkdir -p new/$chain; mv top new/$chain; mv new top; done`}
	id, err := digger.create(t.Context(), in.sandboxID, 0)
	testnode.Must(t, errors.Join(err, startContainer(t.Context(), id)))
	if code := testnode.Docker(t, "wait", id); code != "0" {
		t.Fatalf("making the tree failed with %s", code)
	}
	testnode.Eventually(t, func() error {
		reply, err := node.Runtime.ContainerStats(t.Context(), &runtimeapi.ContainerStatsRequest{ContainerId: id})
		layer := reply.GetStats().GetWritableLayer()
		if err == nil && (layer.GetInodesUsed().GetValue() < 2500 || layer.GetUsedBytes().GetValue() >= large) {
			err = fmt.Errorf("the layer holds 2,500 folders and some links, not %v", layer)
		}
		return err
	})
	if grown := peakMemory(t) - peak; grown > large/2 {
		t.Errorf("dockshim's peak memory grew by %d bytes", grown)
	}
}

func TestLimits(t *testing.T) {
	newRig(t, fake)
	const messageLimit, pendingStreamLimit = 16 << 20, 1000
	// Kubernetes allows a pod 256 KiB of annotations, and an object about 1.5 MiB in all.
	p := newPod(t, testnode.Idle).onHostNetwork()
	p.sandbox.Annotations = map[string]string{"large": strings.Repeat("x", 2<<20)}
	in := p.run(t)
	p.sandbox.Annotations["large"] = strings.Repeat("x", messageLimit)
	testnode.WantCode(t, errorOf(p.runSandbox(t.Context(), 1)), codes.ResourceExhausted)

	ask := func() error {
		return errorOf(node.Runtime.Exec(t.Context(), &runtimeapi.ExecRequest{ContainerId: in.containerID, Cmd: []string{"true"}, Stdout: true}))
	}
	for range pendingStreamLimit {
		testnode.Must(t, ask())
	}
	testnode.WantCode(t, ask(), codes.ResourceExhausted)
	testnode.Must(t, errors.Join(poll(t.Context()), errorOf(execSync(t.Context(), in.containerID, "true"))))
}
