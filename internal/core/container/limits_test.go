package container_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/core/coretest"
	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

func TestAFailedStartRestoresOnlyItsOwnLimits(t *testing.T) {
	r := coretest.New(t, coretest.Failed)
	podID := r.RunPod(0)
	limitFile := func(cgroup string) string {
		return filepath.Join(r.Dir, "cgroup/hugetlb", cgroup, "hugetlb.2MB.limit_in_bytes")
	}
	empty := func(cgroup string) {
		r.Must(os.MkdirAll(filepath.Dir(limitFile(cgroup)), 0o700))
		r.Must(os.WriteFile(limitFile(cgroup), nil, 0o600))
	}
	create := func(name string) string {
		asked := r.Request(podID, name)
		asked.Config.Linux.Resources = &runtimeapi.LinuxContainerResources{HugepageLimits: []*runtimeapi.HugepageLimit{{PageSize: "2MB", Limit: 4 << 20}}}
		id, err := r.Containers.Create(t.Context(), asked)
		r.Must(err)
		empty("/pods/web/" + id)
		return id
	}
	empty("/")
	bystander, failed := create("bystander"), create("failed")
	r.Must(r.Containers.Start(t.Context(), bystander))
	empty("/pods/web/" + bystander)

	r.Engine.Inject(dockertest.Fault{Route: dockertest.ContainerStart, Nth: 1, Do: dockertest.LoseReply})
	if r.Containers.Start(t.Context(), failed) == nil {
		t.Fatal("the reply was not lost")
	}
	r.Eventually(func() error {
		if got, err := os.ReadFile(limitFile("/pods/web/" + failed)); len(got) == 0 {
			return fmt.Errorf("the limit was not written: %w", err)
		}
		return nil
	})
	for id, want := range map[string]string{failed: "4194304", bystander: ""} {
		if got, err := os.ReadFile(limitFile("/pods/web/" + id)); err != nil || string(got) != want {
			t.Errorf("%.12s has the limit %q, want %q: %v", id, got, want, err)
		}
	}
}
