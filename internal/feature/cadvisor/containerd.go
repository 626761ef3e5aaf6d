package cadvisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	containersapi "github.com/containerd/containerd/api/services/containers/v1"
	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/dockshim/dockshim/internal/agent/stub"
)

const (
	namespace   = "k8s.io"
	callTimeout = 30 * time.Second

	specType = "types.containerd.io/opencontainers/runtime-spec/1/Spec"
	// liveSpec is the least that readers need. The kubelet panics without a spec, and Falco and a stand-alone cAdvisor
	// without a process. It holds no environment, and no linux, since Falco takes an empty one for a privileged container.
	liveSpec = `{"process":{}}`
	// parkedSpec is for a record that has no task. cAdvisor would wait 3 s for that task, and serve nothing
	// meanwhile. A spec that it cannot decode makes it give up at once, and try again a minute later.
	parkedSpec = `{"process":"dockshim is not running"}`
)

// errForeign means that someone else's record has the id.
var errForeign = errors.New("the record is not dockshim's")

// containerd is a connection to one containerd's k8s.io namespace. It outlasts that daemon's restarts.
// Our records are those whose runtime is the stub, which can't be changed once a record is made.
type containerd struct {
	socket  string
	conn    *grpc.ClientConn
	records containersapi.ContainersClient
	tasks   tasksapi.TasksClient
}

func dial(socket string, options ...grpc.DialOption) (*containerd, error) {
	conn, err := grpc.NewClient("unix:"+socket, append(options,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithIdleTimeout(0),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 2, MaxDelay: silenceTimeout / 2},
			MinConnectTimeout: callTimeout,
		}))...)
	if err != nil {
		return nil, err
	}
	return &containerd{socket, conn, containersapi.NewContainersClient(conn), tasksapi.NewTasksClient(conn)}, nil
}

// scope prepares a context for the calls that concern one record.
func scope(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(metadata.AppendToOutgoingContext(ctx, "containerd-namespace", namespace), callTimeout)
}

// watch calls lost whenever an open connection breaks, until ctx ends.
func (c *containerd) watch(ctx context.Context, lost func()) {
	for state := c.conn.GetState(); c.conn.WaitForStateChange(ctx, state); state = c.conn.GetState() {
		if state == connectivity.Ready {
			lost()
		}
	}
}

func (c *containerd) ready() bool { return c.conn.GetState() == connectivity.Ready }

// list returns the ids of our records.
func (c *containerd) list(ctx context.Context) (ids []string, err error) {
	stream, err := c.records.ListStream(ctx, &containersapi.ListContainersRequest{Filters: []string{fmt.Sprintf("runtime.name==%q", stub.Link)}})
	for err == nil {
		var message *containersapi.ListContainerMessage
		if message, err = stream.Recv(); err == nil {
			ids = append(ids, message.GetContainer().GetID())
		}
	}
	if errors.Is(err, io.EOF) {
		return ids, nil
	}
	return nil, err
}

// find returns nil if there is no such record.
func (c *containerd) find(ctx context.Context, id string) (*containersapi.Container, error) {
	reply, err := c.records.Get(ctx, &containersapi.GetContainerRequest{ID: id})
	if err == nil && reply.GetContainer().GetRuntime().GetName() != stub.Link {
		return nil, errForeign
	}
	return reply.GetContainer(), unless(codes.NotFound, err)
}

func (c *containerd) createRecord(ctx context.Context, e Entry) error {
	labels := map[string]string{}
	for _, key := range []string{"io.kubernetes.pod.name", "io.kubernetes.pod.namespace", "io.kubernetes.pod.uid", "io.kubernetes.container.name"} {
		// Kubernetes has no longer name, and containerd refuses a label of 4 KiB.
		if value := e.Labels[key]; value != "" && len(value) <= 253 {
			labels[key] = value
		}
	}
	if e.Sandbox {
		delete(labels, "io.kubernetes.container.name") // cri-dockerd calls it POD, and containerd nothing.
		labels["io.cri-containerd.kind"] = "sandbox"   // This turns the network series on.
	}
	_, err := c.records.Create(ctx, &containersapi.CreateContainerRequest{Container: &containersapi.Container{
		ID: e.ID, Image: e.Image, Labels: labels,
		Runtime: &containersapi.Container_Runtime{Name: stub.Link}, Spec: &anypb.Any{TypeUrl: specType, Value: []byte(liveSpec)},
	}})
	return err
}

func (c *containerd) setSpec(ctx context.Context, id, spec string) error {
	_, err := c.records.Update(ctx, &containersapi.UpdateContainerRequest{
		Container:  &containersapi.Container{ID: id, Spec: &anypb.Any{TypeUrl: specType, Value: []byte(spec)}},
		UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"spec"}},
	})
	return err
}

func (c *containerd) createTask(ctx context.Context, id string) error {
	_, err := c.tasks.Create(ctx, &tasksapi.CreateTaskRequest{ContainerID: id})
	if unless(codes.AlreadyExists, err) == nil || ctx.Err() != nil {
		return err
	}
	cleared := c.clearBundle(id)
	if cleared {
		_, err = c.tasks.Create(ctx, &tasksapi.CreateTaskRequest{ContainerID: id})
	}
	return err
}

// pingTask has containerd ask the task's shim for its state, if it can reach it.
func (c *containerd) pingTask(ctx context.Context, id string) {
	_, _ = c.tasks.Get(ctx, &tasksapi.GetRequest{ContainerID: id})
}

// remove takes the task first, as containerd can't delete one that has no record.
func (c *containerd) remove(ctx context.Context, id string) error {
	_, err := c.tasks.Delete(ctx, &tasksapi.DeleteTaskRequest{ContainerID: id})
	if status.Code(err) == codes.NotFound {
		c.clearBundle(id)
	} else if err != nil {
		return err
	}
	_, err = c.records.Delete(ctx, &containersapi.DeleteContainerRequest{ID: id})
	return unless(codes.NotFound, err)
}

// clearBundle removes the folder of one of our tasks that is gone, and reports whether there was one. containerd
// leaves it if the stub could not be run at that time, as after a downgrade, and then refuses a new task of that id.
func (c *containerd) clearBundle(id string) bool {
	// The first is a service's state folder, and the second that of dockerd's own containerd.
	for _, state := range []string{filepath.Dir(c.socket), filepath.Join(filepath.Dir(c.socket), "daemon")} {
		bundle := filepath.Join(state, "io.containerd.runtime.v2.task", namespace, id)
		if shim, _ := os.ReadFile(filepath.Join(bundle, "shim-binary-path")); string(shim) == stub.Link {
			return os.RemoveAll(bundle) == nil
		}
	}
	return false
}

// unanswered reports whether a call ended without a reply from containerd.
func unanswered(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled
}

// unless drops an error that has the code.
func unless(code codes.Code, err error) error {
	if status.Code(err) == code {
		return nil
	}
	return err
}
