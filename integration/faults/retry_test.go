//go:build integration

package faults

import (
	"context"
	"encoding/base64"
	"errors"
	"maps"
	"os/exec"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
	pb "github.com/dockshim/dockshim/proto"
)

// runc refuses to update a container whose process has ended, and Docker passes that on until it learns of the exit.
func TestUpdateOfAContainerThatExitsMeanwhile(t *testing.T) {
	r := newRig(t, proxied)
	in := newPod(t, testnode.Idle).onHostNetwork().run(t)
	r.Inject(dockertest.Fault{Route: dockertest.ContainerUpdate, Nth: 1, Do: dockertest.Fail})
	if updateContainer(t.Context(), in.containerID) == nil {
		t.Fatal("a failed update of a running container is reported as a success")
	}
	exit := func(dockertest.Request) bool {
		_, err := testnode.Output(exec.Command("docker", "stop", in.containerID))
		return err == nil
	}
	fault := r.Inject(dockertest.Fault{Route: dockertest.ContainerUpdate, Match: exit, Do: dockertest.Fail})
	testnode.Must(t, updateContainer(t.Context(), in.containerID))
	awaitHit(t, fault)
}

func TestRetryAfterTheClockStepsBack(t *testing.T) {
	r := newRig(t, fake)
	p := newPod(t, testnode.Idle).onHostNetwork()
	first := p.run(t)
	testnode.Must(t, r.fake.Exit(first.containerID, 1))
	testnode.Eventually(t, containerIs(first.containerID, exited))
	r.Inject(dockertest.Fault{Route: dockertest.ContainerCreate, Nth: 1, Do: dockertest.LoseReply})
	if _, err := p.create(t.Context(), first.sandboxID, 1); err == nil {
		t.Fatal("the reply was not lost")
	}
	// A node's clock is the host's, so all that exists moves an hour ahead instead.
	node.Shim.Kill(t)
	for _, c := range r.fake.Containers() {
		testnode.Must(t, r.fake.Change(c.ID, "", func(c *dockertest.Container) { postdate(t, c, time.Hour) }))
	}
	r.start()

	id, err := p.create(t.Context(), first.sandboxID, 1)
	testnode.Must(t, errors.Join(err, startContainer(t.Context(), id)))
	_, containers, err := list(t.Context(), nil)
	if err != nil || len(containers) != 2 || p.run(t).containerID != id {
		t.Errorf("want the first attempt, and the retry as the newest: %v, %v", containers, err)
	}
	testnode.Must(t, stopSandbox(t.Context(), first.sandboxID))
	p.stillIs(t, p.run(t))
}

func postdate(t *testing.T, c *dockertest.Container, by time.Duration) {
	const label, version = "io.dockshim.record", "1:"
	record := &pb.Label{}
	encoded, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(c.Config.Labels[label], version))
	testnode.Must(t, errors.Join(err, proto.Unmarshal(encoded, record)))
	if sandbox := record.GetSandbox(); sandbox != nil {
		sandbox.CreatedAt += by.Nanoseconds()
	} else {
		record.GetContainer().CreatedAt += by.Nanoseconds()
	}
	encoded, err = proto.Marshal(record)
	testnode.Must(t, err)
	c.Created, c.Config.Labels = c.Created.Add(by), maps.Clone(c.Config.Labels)
	c.Config.Labels[label] = version + base64.StdEncoding.EncodeToString(encoded)
}

// The kubelet makes a new attempt when a start times out, and then never looks at the earlier one again.
func TestALateStartNeverRunsBesideTheNextAttempt(t *testing.T) {
	for name, test := range map[string]struct{ lateOneComesFirst, crash, whileDown bool }{
		"before the next is made":                 {lateOneComesFirst: true},
		"after the next has started":              {},
		"before the next is made, with a restart": {lateOneComesFirst: true, crash: true},
		"after a restart":                         {crash: true},
		"while dockshim is down":                  {whileDown: true},
	} {
		t.Run(name, func(t *testing.T) {
			r, p := newRig(t, proxied), newPod(t, testnode.Idle)
			sandboxID, _, err := p.syncSandbox(t.Context())
			testnode.Must(t, err)
			first, err := p.create(t.Context(), sandboxID, 0)
			testnode.Must(t, err)
			late := r.Inject(dockertest.Fault{Route: dockertest.ContainerStart, Nth: 1, Do: dockertest.Late})
			ctx, giveUp := context.WithCancel(t.Context())
			go func() {
				<-late.Hit()
				giveUp()
			}()
			testnode.WantCode(t, startContainer(ctx, first), codes.Canceled)
			if test.crash {
				r.crash()
			}
			if test.lateOneComesFirst {
				late.Lift()
				within(t, time.Second, "the late one runs", containerIs(first, running))
			}

			next, err := p.create(t.Context(), sandboxID, 1)
			testnode.Must(t, err)
			testnode.Must(t, startContainer(t.Context(), next))
			if test.whileDown {
				node.Shim.Kill(t)
			}
			late.Lift()
			if test.whileDown {
				testnode.Eventually(t, func() error {
					return testnode.Is("whether it runs", testnode.Docker(t, "inspect", "--format", "{{.State.Running}}", first), "true")
				})
				r.start()
			}
			within(t, 2*time.Second, "the late one has ended", containerIs(first, exited))
			testnode.Must(t, containerIs(next, running)())
		})
	}
}

func TestAStartCanBeRetriedOnceThePluginsHaveGone(t *testing.T) {
	r, p := newRig(t, proxied), newPod(t, testnode.Idle)
	plugin := connectPlugin(t, "", nil)
	sandboxID, _, err := p.syncSandbox(t.Context())
	testnode.Must(t, err)
	id, err := p.create(t.Context(), sandboxID, 0)
	testnode.Must(t, err)
	r.Inject(dockertest.Fault{Route: dockertest.ContainerStart, ID: id, Nth: 1, Do: dockertest.Fail})
	if startContainer(t.Context(), id) == nil {
		t.Fatal("the start did not fail")
	}
	plugin.Stop()
	r.crash() // No plugin is known to the new one.
	testnode.Must(t, startContainer(t.Context(), id))
	testnode.Must(t, containerIs(id, running)())
}

func TestTheStatusOfAnEndedContainerIsNeverUnknown(t *testing.T) {
	r := newRig(t, proxied)
	in := newPod(t, testnode.Idle).onHostNetwork().run(t)
	node.Shim.Kill(t)
	testnode.Docker(t, "stop", in.containerID)
	hang := r.Inject(dockertest.Fault{Route: dockertest.ContainerInspect, ID: in.containerID, Do: dockertest.Hang})
	defer hang.Lift()
	r.start()
	testnode.Must(t, containerIs(in.containerID, exited)())
	request := &runtimeapi.ContainerStatusRequest{ContainerId: in.containerID}
	if node.MonitorsAreParents() { // The exit code needs no Docker.
		testnode.Equal(t, "the reason", containerStatus(t, in.containerID).GetReason(), "Completed")
	} else {
		testnode.WantCode(t, errorOf(node.Runtime.ContainerStatus(t.Context(), request)), codes.Unavailable, "exit code")
	}
	hang.Lift()
	testnode.Eventually(t, func() error { return errorOf(node.Runtime.ContainerStatus(t.Context(), request)) })
	testnode.Equal(t, "the reason", containerStatus(t, in.containerID).GetReason(), "Completed")
}
