//go:build integration

package nri

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/containerd/nri/pkg/api"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/nriplugin"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// awaitMemoryLimit wants the limit in the kernel and in the status.
func awaitMemoryLimit(t *testing.T, r runtime, c *testnode.Container, mebibytes int64) {
	t.Helper()
	testnode.Eventually(t, func() error {
		return errors.Join(testnode.Is(r.name+"'s limit in the kernel", c.Exec(t, readMemoryLimit), fmt.Sprint(mebibytes<<20)),
			testnode.Is("the limit in the status", c.Status(t).GetResources().GetLinux().GetMemoryLimitInBytes(), mebibytes<<20))
	})
}

func TestUpdatesOfOtherContainers(t *testing.T) {
	onBoth(t, func(t *testing.T, r runtime) {
		bystander := r.NewPod(t).Run(t, "bystander", testnode.Idle)
		limits := map[string]int64{"CreateContainer": 90, "UpdateContainer": 80, "StopContainer": 70}
		plugin := r.connect(t, nriplugin.Answers{Update: func(e nriplugin.Event) []*api.ContainerUpdate {
			if e.Container.GetName() != "app" {
				return nil
			}
			return limitMemory(bystander.ID, limits[e.Name])
		}})
		app := r.NewPod(t).Run(t, "app", testnode.Idle)
		awaitMemoryLimit(t, r, bystander, 90)
		testnode.Must(t, r.resources(t, app, &runtimeapi.LinuxContainerResources{CpuShares: 512}))
		awaitMemoryLimit(t, r, bystander, 80)
		app.Stop(t, 10)
		awaitMemoryLimit(t, r, bystander, 70)

		failed, err := plugin.UpdateContainers(limitMemory(bystander.ID, 60))
		testnode.Must(t, errors.Join(err, testnode.Is("unasked updates that failed", len(failed), 0)))
		awaitMemoryLimit(t, r, bystander, 60)

		impossible := &api.ContainerUpdate{ContainerId: bystander.ID}
		impossible.SetLinuxCPUSetCPUs("4000")
		failed, err = plugin.UpdateContainers([]*api.ContainerUpdate{impossible})
		testnode.Equal(t, "the plugin learns that an update failed", err != nil || len(failed) == 1, true)
		testnode.Equal(t, "the CPUs in the status", bystander.Status(t).GetResources().GetLinux().GetCpusetCpus(), "")
	})
}

func TestAPluginOverrulesAResize(t *testing.T) {
	onBoth(t, func(t *testing.T, r runtime) {
		var overrule atomic.Bool
		r.connect(t, nriplugin.Answers{
			Adjust: func(_ *api.Container, a *api.ContainerAdjustment) {
				a.SetLinuxPidLimits(77)
				a.SetLinuxCPUSetCPUs("0")
			},
			Update: func(e nriplugin.Event) []*api.ContainerUpdate {
				if e.Name != "UpdateContainer" || !overrule.Load() {
					return nil
				}
				return limitMemory(e.Container.GetId(), 50)
			},
		})
		app := r.NewPod(t).Run(t, "app", testnode.Idle)
		resize := &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 100 << 20, MemorySwapLimitInBytes: 100 << 20, CpuShares: 512}
		testnode.Must(t, r.resources(t, app, resize))
		awaitMemoryLimit(t, r, app, 100)
		overrule.Store(true)
		resize.CpuShares = 256
		testnode.Must(t, r.resources(t, app, resize))
		awaitMemoryLimit(t, r, app, 50)
		testnode.Equal(t, "the shares, which the plugin left alone", app.Status(t).GetResources().GetLinux().GetCpuShares(), 256)
		testnode.Equal(t, "what the plugin set at the creation",
			app.Exec(t, readCgroup("pids.max", "pids/pids.max")+"; grep Cpus_allowed_list /proc/1/status"), "77\nCpus_allowed_list:\t0")
	})
}
