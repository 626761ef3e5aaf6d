//go:build integration

// Package install tests the ways onto a node, in a guest with systemd and the system's Docker. The script run starts it.
// Each test leaves the guest as it found it.
package install

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const (
	tools = "/usr/local/tools"
	// oneFile is the download.
	oneFile          = "/root/download"
	criDockerdSocket = "/var/run/cri-dockerd.sock"
	daemonJSON       = "/etc/docker/daemon.json"
	unitDir          = "/etc/systemd/system"
)

var sh = testnode.Shell

func TestMain(m *testing.M) {
	flag.Parse()
	testnode.Timeout = 5 * time.Minute
	testnode.RunProgram(func(t testnode.T) {
		testnode.NeedGuest(t)
		sh(t, "mkdir -p "+tools+" /opt/cni /etc/docker; tar -C "+tools+" -xf tools.tar; ln -s /usr/lib/cni "+testnode.CNIBinDir+"; install dockshim "+oneFile)
		bins, err := filepath.Glob(tools + "/*/bin")
		testnode.Must(t, err)
		testnode.Must(t, os.Setenv("DOCKSHIM_TOOLS", tools))
		testnode.Must(t, os.Setenv("PATH", os.Getenv("PATH")+":"+strings.Join(bins, ":")))
		t.Logf("%s", sh(t, `echo $(systemctl --version | head -n 1), $(dockerd --version)`))
		testnode.StartRegistry(t)
		useCNI(t)
		if m.Run() != 0 {
			t.Fatalf("tests failed in the guest")
		}
	})
}

// useCNI leaves masquerading out, as each run of iptables is slow under emulation.
func useCNI(t testnode.T) {
	testnode.WriteFile(t, testnode.CNIConfigFile, strings.Replace(testnode.CNIConfig, `"ipMasq": true`, `"ipMasq": false`, 1))
}

// try returns all that a command printed.
func try(command string) (string, error) {
	return testnode.Output(exec.Command("bash", "-c", command+" 2>&1"))
}

// run is try for a command that must succeed.
func run(t *testing.T, command string) string {
	t.Helper()
	out, err := try(command)
	if err != nil {
		t.Fatalf("%v\n%s\n%s", err, out, sh(t, "journalctl -t dockshim -t cri-dockerd -t kubelet -n 25 -o cat"))
	}
	return out
}

func property(t *testing.T, unit, name string) string {
	t.Helper()
	return testnode.Command(t, "systemctl", "show", "--value", "--property="+name, unit)
}

// files describes all that setup or dockshim might change. The folder /opt/containerd is containerd's own.
func files(t *testing.T) string {
	t.Helper()
	return sh(t, `find /etc /usr/local/bin /usr/local/lib /opt /var/lib/containerd/opt -path /etc/cni -prune -o -type f -printf '%p %m %s\n' -o -print | sort
		find /var/lib /run -maxdepth 1 -name 'dockshim*' ! -type s; cat `+daemonJSON+` /etc/crictl.yaml 2>/dev/null || true`)
}

// wantSame shows only the lines that differ.
func wantSame(t *testing.T, what, got, want string) {
	t.Helper()
	dir := t.TempDir()
	testnode.WriteFile(t, dir+"/got", got+"\n")
	testnode.WriteFile(t, dir+"/want", want+"\n")
	if difference, err := try("diff " + dir + "/want " + dir + "/got"); err != nil {
		t.Errorf("%s has changed:\n%s", what, difference)
	}
}

// servePage runs a pod on a runtime's socket, and wants it to serve.
func servePage(t *testing.T, socket string, config *runtimeapi.PodSandboxConfig) (*testnode.Pod, *testnode.Container) {
	t.Helper()
	cri := testnode.Connect(t, socket)
	testnode.Eventually(t, cri.Ready)
	pod := cri.RunPod(t, config)
	c := pod.Run(t, "web", "echo started; exec httpd -f -h /var/www")
	address := pod.IP(t)
	if address == "" {
		address = testnode.Address
	}
	testnode.Equal(t, "the pod's page", sh(t, "curl -sS --retry 5 --retry-connrefused "+address), "hello")
	return pod, c
}

// wantEveryFeature runs a pod that needs the shim binary.
func wantEveryFeature(t *testing.T, socket string) {
	t.Run("a pod with a user namespace", func(t *testing.T) {
		_, c := servePage(t, socket, testnode.WithOwnUsers(testnode.PodConfig(t), 1<<20))
		testnode.Contains(t, "its ids", testnode.ReadFile(t, "/proc/"+c.PID(t)+"/uid_map"), fmt.Sprint(1<<20))
		testnode.Equal(t, "its parent", sh(t, fmt.Sprintf("ps -o args= %d | cut -d' ' -f1 | xargs basename", parentOf(t, c.PID(t)))), "dockshim-monitor")
	})
}

func parentOf(t *testing.T, pid string) (parent int) {
	_, err := fmt.Sscan(sh(t, "ps -o ppid= "+pid), &parent)
	testnode.Must(t, err)
	return parent
}

// killAt runs setup, and sends it a signal some time after it has begun the step whose title has these words.
// On a quick machine it may have ended by then.
func killAt(t *testing.T, words string, after time.Duration, signal os.Signal) string {
	t.Helper()
	setup := exec.Command(oneFile, "setup", "--yes")
	output, err := setup.StdoutPipe()
	testnode.Must(t, err)
	setup.Stderr = setup.Stdout
	testnode.Must(t, setup.Start())
	var printed strings.Builder
	for lines := bufio.NewScanner(io.TeeReader(output, &printed)); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "[") && strings.Contains(lines.Text(), words) {
			time.Sleep(after)
			testnode.Must(t, setup.Process.Signal(signal))
		}
	}
	t.Logf("setup, at %q: %v", words, setup.Wait())
	return printed.String()
}
