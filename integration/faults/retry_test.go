//go:build integration

package faults

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/internal/dockertest"
	pb "github.com/dockshim/dockshim/proto"
)

func TestLimitsReachAContainerThatNoCallSawStart(t *testing.T) {
	// Plain files stand in for the cgroups that the fake Engine doesn't make.
	testnode.Must(t, syscall.Mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, ""))
	defer func() { testnode.Must(t, syscall.Unmount("/sys/fs/cgroup", syscall.MNT_DETACH)) }()
	const limitFile = "/hugetlb.2MB.limit_in_bytes"
	testnode.WriteFile(t, "/sys/fs/cgroup/hugetlb"+limitFile, "")
	testnode.WriteFile(t, "/sys/fs/cgroup/memory/tasks", "")
	r := newRig(t, fake)
	host := newPod(t, testnode.Idle).onHostNetwork()
	sandboxID := host.run(t).sandboxID
	for _, m := range mishaps[2:] {
		p := host.sibling()
		p.container.Linux.Resources.HugepageLimits = []*runtimeapi.HugepageLimit{{PageSize: "2MB", Limit: 4 << 20}}
		id, err := p.create(t.Context(), sandboxID, 0)
		testnode.Must(t, err)
		path := "/sys/fs/cgroup/hugetlb/docker/" + id + limitFile
		testnode.WriteFile(t, path, "")
		fault := r.Inject(dockertest.Fault{Route: dockertest.ContainerStart, Nth: 1, Do: m.do})
		r.befall(t, func(ctx context.Context) error { return startContainer(ctx, id) }, fault, m)
		within(t, time.Second, m.name+": limited", func() error {
			if limit := testnode.ReadFile(t, path); limit != fmt.Sprint(4<<20) {
				return fmt.Errorf("%s: the limit is %q", m.name, limit)
			}
			return nil
		})
	}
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
