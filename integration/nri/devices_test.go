//go:build integration

package nri

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/nri/pkg/api"
	"google.golang.org/grpc/codes"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/nriplugin"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// These tests are of the CDI devices that the kubelet names, which take the same path as those of plugins.

// describeDevice writes a CDI file for the length of the test, and returns the name of its one device.
func describeDevice(t *testing.T, dir, name, edits string) string {
	path := filepath.Join(dir, name+".json")
	testnode.WriteFile(t, path, `{"cdiVersion": "0.7.0", "kind": "example.com/`+name+`", "devices": [{"name": "one", "containerEdits": {`+edits+`}}]}`)
	t.Cleanup(func() { testnode.Must(t, os.Remove(path)) })
	return "example.com/" + name + "=one"
}

func mountOf(source, target string) string {
	return fmt.Sprintf(`{"hostPath": %q, "containerPath": %q, "options": ["rbind"]}`, source, target)
}

func withDevices(script string, names ...string) *runtimeapi.ContainerConfig {
	config := testnode.ContainerConfig("app", script)
	for _, name := range names {
		config.CDIDevices = append(config.CDIDevices, &runtimeapi.CDIDevice{Name: name})
	}
	return config
}

// lacksCDI is true where only Docker could inject a device, and it can't.
func (r runtime) lacksCDI() bool { return r.withoutHook() && node.Setup == testnode.Distro }

// exec runs a script as kubectl exec does, which is through Docker.
func (r runtime) exec(t *testing.T, c *testnode.Container, script string) string {
	return testnode.Crictl(t, "--runtime-endpoint", r.Conn.Target(), "exec", c.ID, "sh", "-c", script)
}

func TestADevicesMountsOutrankTheContainers(t *testing.T) {
	source, volume := t.TempDir(), t.TempDir()
	testnode.WriteFile(t, source+"/file", "the device's")
	for _, c := range []struct {
		name, target string
		readonlyRoot bool
	}{
		{name: "shm", target: "/dev/shm"},
		{name: "at", target: "/volume"},
		{name: "below", target: "/volume/below"},
		{name: "readonly", target: "/elsewhere", readonlyRoot: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			config := withDevices("cd "+c.target+" && touch new && cat file", describeDevice(t, "/var/run/cdi", c.name, `"mounts": [`+mountOf(source, c.target)+`]`))
			config.Mounts = []*runtimeapi.Mount{{HostPath: volume, ContainerPath: "/volume"}}
			config.Linux.SecurityContext.ReadonlyRootfs = c.readonlyRoot
			onBoth(t, func(t *testing.T, r runtime) {
				app, err := r.NewPod(t).TryCreate(t, config)
				switch {
				case r.lacksCDI():
					testnode.WantCode(t, err, codes.FailedPrecondition, "CDI_devices", "restart Docker")
				case r.withoutHook():
					testnode.WantCode(t, err, codes.FailedPrecondition, "CDI_devices", c.target, "a pod with a monitor")
				default:
					testnode.Must(t, err)
					testnode.Must(t, app.TryStart(t))
					testnode.Equal(t, "what is mounted there", app.Output(t), "the device's")
				}
			})
		})
	}
}

func TestADevicesGroupsAndVariablesReachEveryProcess(t *testing.T) {
	const script, want = "echo $(id -G) $ORDER $(stat -c %u /dev/gpu)", "8 9 44 later 7"
	config := withDevices("("+script+") >/tmp/new; mv /tmp/new /tmp/seen; "+testnode.Idle,
		describeDevice(t, "/etc/cdi", "z", `"env": ["ORDER=earlier"], "additionalGids": [44, 9]`),
		describeDevice(t, "/etc/cdi", "a", `"env": ["ORDER=later"], "deviceNodes": [{"path": "/dev/gpu", "hostPath": "/dev/zero"}]`))
	security := config.GetLinux().GetSecurityContext()
	security.RunAsUser, security.RunAsGroup, security.SupplementalGroups = &runtimeapi.Int64Value{Value: 7}, &runtimeapi.Int64Value{Value: 8}, []int64{9}
	onBoth(t, func(t *testing.T, r runtime) {
		app, err := r.NewPod(t).TryCreate(t, config)
		if r.lacksCDI() {
			testnode.WantCode(t, err, codes.FailedPrecondition, "CDI_devices", "restart Docker")
			return
		}
		testnode.Must(t, err)
		testnode.Must(t, app.TryStart(t))
		testnode.Equal(t, "what the container has", app.Exec(t, "until [ -e /tmp/seen ]; do sleep 0.05; done; cat /tmp/seen"), want)
		testnode.Must(t, r.resources(t, app, &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 64 << 20}))
		testnode.Equal(t, "what a probe has", app.Exec(t, script), want)
		testnode.Equal(t, "what an exec has", r.exec(t, app, script), want)
	})
}

func TestAnUnknownDeviceIsRefused(t *testing.T) {
	const name = "example.com/gadget=absent"
	annotated := withDevices("true")
	annotated.Annotations = map[string]string{"cdi.k8s.io/plugin_1": name}
	onBoth(t, func(t *testing.T, r runtime) {
		pod := r.NewPod(t)
		for _, config := range []*runtimeapi.ContainerConfig{withDevices("true", name), annotated} {
			_, err := pod.TryCreate(t, config)
			testnode.Contains(t, "the refusal", fmt.Sprint(err), name)
		}
		testnode.Equal(t, "Docker's containers of that name", testnode.Docker(t, "ps", "--all", "--quiet", "--filter=name=k8s_app_"), "")
	})
}

func TestDevicesComeFromDockersFolders(t *testing.T) {
	dir := t.TempDir()
	config := withDevices("echo $FROM", describeDevice(t, "/etc/cdi", "placed", `"env": ["FROM=the usual folder"]`))
	describeDevice(t, dir, "placed", `"env": ["FROM=Docker's folder"]`)
	want := "the usual folder"
	if node.Setup != testnode.Distro { // Docker 20.10 has no such setting.
		want = "Docker's folder"
		node.Dockerd.Use(t, node.Setup, testnode.DockerdOptions{Config: map[string]any{"cdi-spec-dirs": []string{dir}}})
		testnode.Eventually(t, node.Ready)
	}
	app, err := node.NewPod(t).TryCreate(t, config)
	if dockshim().lacksCDI() {
		testnode.WantCode(t, err, codes.FailedPrecondition, "CDI_devices", "restart Docker")
		return
	}
	testnode.Must(t, err)
	testnode.Must(t, app.TryStart(t))
	testnode.Equal(t, "where the device came from", app.Output(t), want)
}

func TestPluginsSeeAndChangeWhatADeviceAdds(t *testing.T) {
	name := describeDevice(t, "/etc/cdi", "shown", `"env": ["SHOWN=yes"], "deviceNodes": [{"path": "/dev/shown", "hostPath": "/dev/zero"}],
		"mounts": [`+mountOf(fixtures+"/added", "/kept")+`, `+mountOf(fixtures+"/added", "/removed")+`]`)
	onBoth(t, func(t *testing.T, r runtime) {
		plugin := r.connect(t, nriplugin.Answers{Adjust: func(_ *api.Container, a *adjustment) {
			a.RemoveMount("/removed")
			a.RemoveEnv("SHOWN")
			a.AddEnv("SHOWN", "replaced")
		}})
		pod := r.NewPod(t)
		app, err := pod.TryCreate(t, withDevices(testnode.Idle, name))
		if r.withoutHook() {
			testnode.Contains(t, "the refusal", fmt.Sprint(err), "a pod with a monitor")
			return
		}
		testnode.Must(t, err)
		testnode.Must(t, app.TryStart(t))
		testnode.Equal(t, "what it has", app.Exec(t, "echo $SHOWN $(ls -d /kept/file /removed/file /dev/shown 2>/dev/null)"), "replaced /dev/shown /kept/file")

		created := plugin.Await(t, uidOf(pod), "CreateContainer").Container
		testnode.Contains(t, "what the plugin saw", fmt.Sprint(created.GetEnv(), created.GetMounts(), created.GetLinux().GetDevices()), "SHOWN=yes", "/removed", "/dev/shown")
		started := plugin.Await(t, uidOf(pod), "PostStartContainer").Container
		testnode.Contains(t, "what it saw later", fmt.Sprint(started.GetEnv(), started.GetCDIDevices()), "SHOWN=replaced", name)
	})
}

// NVIDIA's hooks find the container's root so.
func TestADevicesHooksReadTheBundleInAUserNamespace(t *testing.T) {
	if testnode.UsesPause() {
		node.Shim.Use(t, "--pod-holder=process")
	}
	const podRoot = 5 << 16
	source := "/var/lib/bundle-test"
	testnode.WriteFile(t, source+"/hook", `state=$(cat)
		bundle=$(echo "$state" | sed 's/.*"bundle":"\([^"]*\)".*/\1/')
		echo "$state" | grep -q io.kubernetes.cri.sandbox-name && grep -q SECRET=hush "$bundle/config.json" && echo "$bundle" >`+source+"/seen/$1")
	var hooks []string
	stages := []string{"createContainer", "createRuntime", "poststart", "poststop"}
	for _, stage := range stages {
		hooks = append(hooks, fmt.Sprintf(`{"hookName": %q, "path": "/bin/sh", "args": ["sh", "%s/hook", %[1]q], "env": ["PATH=/usr/bin:/bin"]}`, stage, source))
	}
	config := withDevices(testnode.Idle, describeDevice(t, "/etc/cdi", "hooks", `"env": ["SECRET=hush"], "hooks": [`+strings.Join(hooks, ",")+`],
		"mounts": [`+mountOf(fixtures+"/added", "/driver")+`]`))
	onBoth(t, func(t *testing.T, r runtime) {
		testnode.Command(t, "sh", "-c", "cd "+source+" && chmod a+rX . hook && rm -rf seen && mkdir -m 777 seen")
		pod := r.RunPod(t, testnode.WithOwnUsers(testnode.PodConfig(t), podRoot))
		config.Linux.SecurityContext.NamespaceOptions = pod.Config.GetLinux().GetSecurityContext().GetNamespaceOptions()
		app := pod.Start(t, config)
		const script = "echo $SECRET $(stat -c %u /driver/file)"
		testnode.Equal(t, "the variable, and the owner of the device's file", app.Exec(t, script), "hush 0")
		testnode.Equal(t, "the same in an exec", r.exec(t, app, script), "hush 0")

		bundle := strings.TrimSpace(testnode.ReadFile(t, source+"/seen/createContainer"))
		strangers := []int{1000}
		if r.name == "dockshim" {
			strangers = append(strangers, podRoot)
		}
		for _, id := range strangers {
			_, err := testnode.Output(exec.Command("setpriv", fmt.Sprint("--reuid=", id), fmt.Sprint("--regid=", id), "--clear-groups", "cat", bundle+"/config.json"))
			testnode.Contains(t, fmt.Sprint("a read on the node by user ", id), fmt.Sprint(err), "Permission denied")
		}

		app.Remove(t)
		testnode.Equal(t, "the hooks that read the spec", slices.Equal(strings.Fields(testnode.Command(t, "ls", source+"/seen")), stages), true)
		_, err := os.Lstat(bundle)
		testnode.Equal(t, "the bundle is gone", os.IsNotExist(err), true)
	})
}
