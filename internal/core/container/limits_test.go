package container_test

import (
	"os"
	"path/filepath"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/internal/docker/dockertest"
)

func TestAFailedStartRestoresOnlyItsOwnLimits(t *testing.T) {
	r := newRig(t)
	podID := r.runPod(0)
	limitFile := func(cgroup string) string {
		return filepath.Join(r.dir, "cgroup/hugetlb", cgroup, "hugetlb.2MB.limit_in_bytes")
	}
	empty := func(cgroup string) {
		r.must(os.MkdirAll(filepath.Dir(limitFile(cgroup)), 0o700))
		r.must(os.WriteFile(limitFile(cgroup), nil, 0o600))
	}
	create := func(name string) string {
		asked := request(podID, name)
		asked.Config.Linux.Resources = &runtimeapi.LinuxContainerResources{HugepageLimits: []*runtimeapi.HugepageLimit{{PageSize: "2MB", Limit: 4 << 20}}}
		id, err := r.Create(t.Context(), asked)
		r.must(err)
		empty("/pods/web/" + id)
		return id
	}
	empty("/")
	bystander, failed := create("bystander"), create("failed")
	r.must(r.Start(t.Context(), bystander))
	empty("/pods/web/" + bystander)

	r.engine.Inject(dockertest.Fault{Route: dockertest.ContainerStart, Nth: 1, Do: dockertest.LoseReply})
	if r.Start(t.Context(), failed) == nil {
		t.Fatal("the reply was not lost")
	}
	r.must(r.Limits.Restore(t.Context()))
	for id, want := range map[string]string{failed: "4194304", bystander: ""} {
		if got, err := os.ReadFile(limitFile("/pods/web/" + id)); err != nil || string(got) != want {
			t.Errorf("%.12s has the limit %q, want %q: %v", id, got, want, err)
		}
	}
}
