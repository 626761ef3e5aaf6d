//go:build integration

// Package features tests what an operator must turn on. Where containerd has the same setting, it runs first, with the same requests.
package features

import (
	"os"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// The RuntimeClass handlers. All but the first are runc.
const gVisor, nested, tenant = "runsc", "nested", "tenant"

const (
	tenantCNIDir = "/etc/cni/tenant.d"
	classesFile  = "/etc/blockio.yaml"
)

var (
	node = testnode.New(testnode.Config{
		Tools: []string{"runsc", "otlp-receiver"},
		Dockerd: testnode.DockerdOptions{Config: map[string]any{"live-restore": true, "runtimes": map[string]any{
			gVisor: map[string]string{"path": "runsc"}, nested: map[string]string{"path": "runc"}, tenant: map[string]string{"path": "runc"},
		}}},
		Flags: []string{
			"--device-ownership-from-security-context", "--cgroup-writable=" + nested,
			"--runtime-cni-conf-dirs=" + tenant + "=" + tenantCNIDir, "--blockio-config-file=" + classesFile,
		},
		Prepare: func(t testnode.T) {
			testnode.WriteFile(t, tenantCNIDir+"/10-tenant.conflist", tenantNetwork)
			writeClasses(t)
			if runsc := os.Getenv("DOCKSHIM_RUNSC"); runsc != "" { // Another than Debian's.
				testnode.Must(t, os.Symlink(runsc, "/usr/local/bin/runsc"))
				testnode.Must(t, os.Setenv("PATH", strings.Replace(os.Getenv("PATH"), testnode.Tool("runsc", "bin"), "/usr/local/bin", 1)))
			}
		},
		Ready: startPeer,
	})
	peer *testnode.Peer
)

func TestMain(m *testing.M) { node.Main(m) }

func startPeer(t testnode.T) {
	handler := func(name, setting string) string {
		table := `plugins."io.containerd.cri.v1.runtime".containerd.runtimes.` + name
		return "[" + table + "]\nruntime_type = \"io.containerd.runc.v2\"\n" + setting + "\noptions.SystemdCgroup = " + pick(testnode.GuestIsNode(), "true", "false")
	}
	peer = testnode.StartPeer(t, "device_ownership_from_security_context = true",
		handler("runc", ""), handler(tenant, `cni_conf_dir = "`+tenantCNIDir+`"`), handler(nested, pick(cgroupV2(), "cgroup_writable = true", "")),
		`[plugins."io.containerd.service.v1.tasks-service"]`, `blockio_config_file = "`+classesFile+`"`)
}

// runtime is dockshim or containerd.
type runtime struct {
	*testnode.CRI
	name, nriSocket string
}

func dockshim() runtime { return runtime{node.CRI, "dockshim", testnode.NRISocket} }

func (r runtime) isDockshim() bool { return r.name == "dockshim" }

func onBoth(t *testing.T, test func(*testing.T, runtime)) {
	for _, r := range []runtime{{peer.CRI, "containerd", testnode.PeerNRISocket}, dockshim()} {
		t.Run(r.name, func(t *testing.T) { test(t, r) })
	}
}

// podConfig has a cgroup parent, as the kubelet's pods do.
func podConfig(t *testing.T) *runtimeapi.PodSandboxConfig {
	config := testnode.PodConfig(t)
	config.Linux.CgroupParent = testnode.CgroupParent(config.GetMetadata().GetUid())
	return config
}

func (r runtime) run(t *testing.T, config *runtimeapi.PodSandboxConfig, handler string) *testnode.Pod {
	t.Helper()
	pod, err := r.TryRunPod(t, config, handler)
	testnode.Must(t, err)
	return pod
}

// inPod repeats the pod's namespaces, as the kubelet does.
func inPod(pod *testnode.Pod, name, script string) *runtimeapi.ContainerConfig {
	config := testnode.ContainerConfig(name, script)
	config.Linux.SecurityContext.NamespaceOptions = pod.Config.GetLinux().GetSecurityContext().GetNamespaceOptions()
	return config
}

func cgroupV2() bool {
	_, err := os.Stat("/sys/fs/cgroup/cgroup.controllers")
	return err == nil
}

func pick(first bool, a, b string) string {
	if first {
		return a
	}
	return b
}

func errorOf[R any](_ R, err error) error { return err }

// wantError takes the words that dockshim's error must have. Any error of containerd's will do.
func (r runtime) wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("it succeeded, want an error with %q", words)
	} else if r.isDockshim() {
		testnode.Contains(t, "the error", err.Error(), words...)
	}
}

// doctor returns the line of one check, with its remedy, even if the check fails.
func doctor(t *testing.T, check string, flags ...string) string {
	return testnode.Shell(t, "(dockshim doctor "+strings.Join(flags, " ")+" || true) | grep -A1 '"+check+"'")
}
