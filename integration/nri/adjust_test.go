//go:build integration

package nri

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/containerd/nri/pkg/api"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/nriplugin"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

type adjustment = api.ContainerAdjustment

// A change is an adjustment, and a script that shows it.
type change struct {
	name         string
	adjust       func(*adjustment)
	script, want string
	// notInExec is set if only the container's own process has it.
	notInExec bool
	// needsHook is the field that a pod with a pause container refuses it by.
	needsHook string
}

func bind(source, target, mode string) *api.Mount {
	return &api.Mount{Source: fixtures + source, Destination: target, Type: "bind", Options: []string{"rbind", mode}}
}

// hookThatWrites leaves its name in the folder that containers have at /data.
func hookThatWrites(name string) []*api.Hook {
	return []*api.Hook{{Path: "/bin/sh", Args: []string{"sh", "-c", `grep -o '"status":"[a-z]*"' >` + fixtures + "/asked/hook-" + name}}}
}

var changes = []change{
	{name: "env", adjust: func(a *adjustment) {
		a.AddEnv("ADDED", "a b=c")
		a.RemoveEnv("ASKED")
		a.AddEnv("ASKED", "replaced")
	}, script: `echo "$ADDED $ASKED"`, want: "a b=c replaced"},
	{name: "args", adjust: func(a *adjustment) {
		a.SetArgs([]string{"sh", "-c", "echo replaced >/tmp/seen; " + testnode.Idle})
	}, script: "echo asked", want: "replaced", notInExec: true},
	{name: "rlimits", adjust: func(a *adjustment) {
		a.AddRlimit("RLIMIT_NOFILE", 777, 777) // An old runc raises an exec's soft limit on files to the hard one.
		a.AddRlimit("RLIMIT_MSGQUEUE", 2000, 1000)
	}, script: "echo $(ulimit -n) $(ulimit -Sq) $(ulimit -Hq)", want: "777 1000 2000"},
	{name: "added mounts", adjust: func(a *adjustment) {
		a.AddMount(bind("/added", "/added", "ro"))
		a.AddMount(&api.Mount{Source: "tmpfs", Destination: "/scratch", Type: "tmpfs", Options: []string{"size=1m"}})
	}, script: "echo $(cat /added/file) $(touch /added/new 2>/dev/null || echo read-only) $(grep -o 'scratch tmpfs' /proc/mounts)", want: "the plugin's read-only scratch tmpfs"},
	{name: "a replaced mount", adjust: func(a *adjustment) {
		a.RemoveMount("/data")
		a.AddMount(bind("/added", "/data", "rw"))
	}, script: "cat /data/file", want: "the plugin's"},
	{name: "a removed mount", adjust: func(a *adjustment) { a.RemoveMount("/data") }, script: "cat /data/file 2>/dev/null || echo gone", want: "gone"},
	{name: "a device", adjust: func(a *adjustment) {
		a.AddDevice(&api.LinuxDevice{Path: "/dev/added", Type: "c", Major: 1, Minor: 11})
	}, script: "stat -c %t:%T /dev/added && (: >/dev/added)", want: "1:b"},
	{name: "a replaced device", adjust: func(a *adjustment) {
		a.RemoveDevice("/dev/asked")
		a.AddDevice(&api.LinuxDevice{Path: "/dev/asked", Type: "c", Major: 1, Minor: 7})
	}, script: "stat -c %t:%T /dev/asked", want: "1:7"},
	{name: "a CDI device", adjust: func(a *adjustment) {
		a.AddCDIDevice(&api.CDIDevice{Name: "example.com/gadget=first"})
	}, script: "echo $GADGET $(head -c 3 /dev/gadget | wc -c)", want: "first 3", notInExec: testnode.UsesPlain()},
	{name: "the OOM score", adjust: func(a *adjustment) { a.SetLinuxOomScoreAdj(new(987)) }, script: "cat /proc/self/oom_score_adj", want: "987"},
	{name: "resources", adjust: func(a *adjustment) {
		a.SetLinuxMemoryLimit(48 << 20)
		a.SetLinuxCPUSetCPUs("0")
		a.SetLinuxCPUQuota(70000)
		a.SetLinuxCPUPeriod(100000)
		a.SetLinuxPidLimits(99)
	}, script: fmt.Sprintf("echo $(%s) $(nproc) $( (%s) | cut -d' ' -f1) $(%s)", readMemoryLimit, readCgroup("cpu.max", "cpu/cpu.cfs_quota_us"),
		readCgroup("pids.max", "pids/pids.max")), want: "50331648 1 70000 99"},
	{name: "a sysctl", adjust: func(a *adjustment) { a.SetLinuxSysctl("kernel.msgmax", "4321") }, script: "cat /proc/sys/kernel/msgmax", want: "4321"},
	{name: "hooks", adjust: func(a *adjustment) {
		a.AddHooks(&api.Hooks{CreateRuntime: hookThatWrites("runtime"), Prestart: hookThatWrites("prestart")})
	}, script: "cat /data/hook-* | grep -c status", want: "2", needsHook: "hooks"},
	{name: "a namespace", adjust: func(a *adjustment) {
		a.AddOrReplaceNamespace(&api.LinuxNamespace{Type: "network"})
	}, script: "ls /sys/class/net | grep -c eth0 || true", want: "0", needsHook: "linux.namespaces"},
	{name: "seccomp", adjust: func(a *adjustment) {
		a.SetLinuxSeccompPolicy(&api.LinuxSeccomp{
			DefaultAction: "SCMP_ACT_ALLOW", Syscalls: []*api.LinuxSyscall{{Names: []string{"mkdir", "mkdirat"}, Action: "SCMP_ACT_ERRNO"}},
		})
	}, script: "mkdir /tmp/$$ 2>/dev/null || echo refused", want: "refused", needsHook: "linux.seccomp"},
	{name: "the scheduler", adjust: func(a *adjustment) {
		a.SetLinuxScheduler(&api.LinuxScheduler{Policy: api.LinuxSchedulerPolicy_SCHED_BATCH, Nice: 5})
	}, script: "cut -d' ' -f19,41 /proc/self/stat", want: "5 3", needsHook: "process.scheduler"},
	{name: "the I/O priority", adjust: func(a *adjustment) {
		a.SetLinuxIOPriority(&api.LinuxIOPriority{Class: api.IOPrioClass_IOPRIO_CLASS_BE, Priority: 6})
	}, script: "ionice", want: "best-effort: prio 6", needsHook: "process.ioPriority"},
}

// adjusted asks for a container that has a variable, a volume and a device for plugins to change.
func adjusted(t *testing.T, r runtime, script string, adjust func(*adjustment)) (*testnode.Container, error) {
	r.connect(t, nriplugin.Answers{Adjust: func(_ *api.Container, a *adjustment) { adjust(a) }})
	config := testnode.ContainerConfig("app", "("+script+") >/tmp/new 2>&1; mv /tmp/new /tmp/seen; "+testnode.Idle)
	config.Envs = []*runtimeapi.KeyValue{{Key: "ASKED", Value: []byte("yes")}}
	config.Mounts = []*runtimeapi.Mount{{HostPath: fixtures + "/asked", ContainerPath: "/data"}}
	config.Devices = []*runtimeapi.Device{{HostPath: "/dev/zero", ContainerPath: "/dev/asked", Permissions: "r"}}
	pod := testnode.PodConfig(t)
	pod.Linux.CgroupParent = "/adjusted"
	return r.RunPod(t, pod).TryCreate(t, config)
}

func TestAdjustments(t *testing.T) {
	for _, c := range changes {
		t.Run(c.name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, r runtime) {
				testnode.Command(t, "sh", "-c", "rm -f "+fixtures+"/asked/hook-*")
				app, err := adjusted(t, r, c.script, c.adjust)
				refusedAs := c.needsHook
				if strings.Contains(c.name, "CDI") && r.lacksCDI() {
					refusedAs = "CDI_devices"
				}
				if r.withoutHook() && refusedAs != "" {
					testnode.Contains(t, "the refusal", fmt.Sprint(err), "NRI", refusedAs)
					testnode.Equal(t, "Docker's containers of that name", testnode.Docker(t, "ps", "--all", "--quiet", "--filter=name=k8s_app_"), "")
					return
				}
				testnode.Must(t, err)
				err = app.TryStart(t)
				if r.hasOldRunc() && strings.HasPrefix(c.needsHook, "process.") {
					testnode.Contains(t, "the refusal", fmt.Sprint(err), "too old", c.needsHook)
					return
				}
				testnode.Must(t, err)
				testnode.Equal(t, "what the container sees", app.Exec(t, "until [ -s /tmp/seen ]; do sleep 0.05; done; cat /tmp/seen"), c.want)
				if !c.notInExec {
					testnode.Equal(t, "what an exec sees", app.Exec(t, c.script), c.want)
				}
			})
		})
	}
}

func TestAnAdjustmentThatIsNeverTheSame(t *testing.T) {
	onBoth(t, func(t *testing.T, r runtime) {
		var asked atomic.Int32
		app, err := adjusted(t, r, "true", func(a *adjustment) { a.AddEnv("TRY", fmt.Sprint(asked.Add(1))) })
		if r.withoutHook() {
			testnode.Contains(t, "the refusal", fmt.Sprint(err), "differently each time")
			testnode.Equal(t, "Docker's containers of that name", testnode.Docker(t, "ps", "--all", "--quiet", "--filter=name=k8s_app_"), "")
			return
		}
		testnode.Must(t, err)
		testnode.Must(t, app.TryStart(t))
		testnode.Equal(t, "the variable", app.Exec(t, "echo $TRY"), "1")
	})
}

// An OCI hook learns of the pod, and of what its plugin wants it to know, from the annotations in its input.
func TestAnnotationsReachHooks(t *testing.T) {
	onBoth(t, func(t *testing.T, r runtime) {
		input := t.TempDir() + "/input"
		app, err := adjusted(t, r, "true", func(a *adjustment) {
			a.AddAnnotation("example.com/added", "yes")
			a.AddHooks(&api.Hooks{CreateRuntime: []*api.Hook{{Path: "/bin/sh", Args: []string{"sh", "-c", "cat >" + input}}}})
		})
		if r.withoutHook() {
			testnode.Contains(t, "the refusal", fmt.Sprint(err), "NRI")
			return
		}
		testnode.Must(t, err)
		testnode.Must(t, app.TryStart(t))
		testnode.Contains(t, "the hook's input", testnode.ReadFile(t, input), `"example.com/added":"yes"`, `"io.kubernetes.cri.sandbox-namespace":"default"`)
	})
}

func TestAnotherCgroupStillHasStatsAndUpdates(t *testing.T) {
	onBoth(t, func(t *testing.T, r runtime) {
		path := "/adjusted/chosen-on-" + r.name
		app, err := adjusted(t, r, "true", func(a *adjustment) { a.SetLinuxCgroupsPath(path) })
		if r.withoutHook() {
			testnode.Contains(t, "the refusal", fmt.Sprint(err), "linux.cgroupsPath")
			return
		}
		testnode.Must(t, err)
		testnode.Must(t, app.TryStart(t))
		_, v1 := os.Stat("/sys/fs/cgroup/memory" + path)
		_, v2 := os.Stat("/sys/fs/cgroup" + path)
		testnode.Equal(t, "the cgroup exists", v1 == nil || v2 == nil, true)
		testnode.Must(t, r.resources(t, app, &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 70 << 20}))
		awaitMemoryLimit(t, r, app, 70)
		stats, err := r.Runtime.ContainerStats(t.Context(), &runtimeapi.ContainerStatsRequest{ContainerId: app.ID})
		testnode.Must(t, err)
		testnode.Equal(t, "it has used CPU", stats.GetStats().GetCpu().GetUsageCoreNanoSeconds().GetValue() > 0, true)
	})
}

// A driver for DRA networks hands a device of the node to a pod so.
func TestANetworkDeviceMovesIntoThePod(t *testing.T) {
	onBoth(t, func(t *testing.T, r runtime) {
		device := "nic-" + r.name[:4]
		testnode.Command(t, "ip", "link", "add", device, "type", "veth", "peer", "name", device+"-end")
		app, err := adjusted(t, r, "true", func(a *adjustment) { a.AddLinuxNetDevice(device, &api.LinuxNetDevice{Name: "fast0"}) })
		if r.withoutHook() {
			testnode.Contains(t, "the refusal", fmt.Sprint(err), "linux.netDevices")
			return
		}
		testnode.Must(t, err)
		err = app.TryStart(t)
		if r.hasOldRunc() {
			testnode.Contains(t, "the refusal", fmt.Sprint(err), "too old", "linux.netDevices")
			return
		}
		testnode.Must(t, err)
		testnode.Contains(t, "the pod's devices", app.Exec(t, "ip link"), "fast0")
	})
}

// A CSI driver's mounts must reach the node.
func TestAPluginsMountLeavesAVolumeBidirectional(t *testing.T) {
	onBoth(t, func(t *testing.T, r runtime) {
		volume := t.TempDir()
		testnode.Command(t, "sh", "-c", "mount -t tmpfs tmpfs $0 && mount --make-shared $0 && mkdir $0/inner", volume)
		t.Cleanup(func() { testnode.Command(t, "umount", "--recursive", volume) })
		r.connect(t, nriplugin.Answers{Adjust: func(_ *api.Container, a *adjustment) {
			a.AddMount(&api.Mount{Source: volume, Destination: "/added", Type: "bind", Options: []string{"rbind", "rslave"}})
		}})
		config := testnode.ContainerConfig("app", "mount -t tmpfs tmpfs /volume/inner && echo reached >/volume/inner/file")
		config.Linux.SecurityContext.Capabilities = &runtimeapi.Capability{AddCapabilities: []string{"SYS_ADMIN"}}
		config.Linux.SecurityContext.Apparmor = &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_Unconfined}
		config.Mounts = []*runtimeapi.Mount{{HostPath: volume, ContainerPath: "/volume", Propagation: runtimeapi.MountPropagation_PROPAGATION_BIDIRECTIONAL}}
		testnode.Equal(t, "the exit code", r.NewPod(t).Start(t, config).Wait(t).GetExitCode(), 0)
		testnode.Equal(t, "what the node sees", testnode.Command(t, "ls", volume+"/inner"), "file")
	})
}
