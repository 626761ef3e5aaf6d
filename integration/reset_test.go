//go:build integration

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const storedFlags = "/var/lib/dockshim/daemon/flags"

func tryReset(flags ...string) (string, error) {
	return testnode.Output(exec.Command(testnode.Binary, append([]string{"reset"}, flags...)...))
}

// useNoShim leaves the node without a dockshim, and without anything of one, until the test ends.
func useNoShim(t *testing.T) {
	t.Helper()
	node.Shim.Stop(t)
	testnode.Must(t, errorOf(tryReset("--force")))
	t.Cleanup(func() { node.Shim.Restart(t) })
}

// loseRunDir does to /run/dockshim what a reboot does.
func loseRunDir(t *testing.T) {
	t.Helper()
	testnode.Shell(t, `awk '$2 ~ "^/run/dockshim/" { print $2 }' /proc/mounts | sort -r | xargs -r umount -l; rm -r /run/dockshim`)
}

func TestResetNeedsNoneOfTheDaemonsFlags(t *testing.T) {
	useNoShim(t)
	dir := t.TempDir()
	// Only these flags lead to the plugin and to Docker, and the folders are relative.
	testnode.WriteFile(t, dir+"/net.d/net.conflist", `{"cniVersion": "1.0.0", "name": "flagged", "plugins": [
		{"type": "own-ptp", "ipam": {"type": "host-local", "subnet": "10.92.0.0/24", "dataDir": "`+dir+`/leases"}}]}`)
	testnode.Shell(t, "cd "+dir+"; mkdir bin; ln -s "+testnode.CNIBinDir+"/ptp bin/own-ptp; mv "+testnode.DockerSocket+" /run/moved.sock")
	t.Cleanup(func() { testnode.Must(t, os.Rename("/run/moved.sock", testnode.DockerSocket)) })
	daemon := exec.Command(testnode.Binary, "--docker-endpoint=unix:///run/moved.sock", "--state-dir=state",
		"--cni-conf-dir=net.d", "--cni-bin-dir=bin,"+testnode.CNIBinDir, "--cni-cache-dir=cache")
	daemon.Dir = dir
	node.Shim.Process = testnode.StartProcess(t, "dockshim", daemon)
	node.Shim.Await(t, node.Ready)
	pod := node.NewPod(t)
	t.Cleanup(func() { node.Shim.Start(t, "--docker-endpoint=unix:///run/moved.sock") }) // For the pod's removal.
	ip := pod.IP(t)
	testnode.Contains(t, "the lease", testnode.ReadFile(t, dir+"/leases/flagged/"+ip), pod.ID)
	testnode.Command(t, "kill", "-KILL", pod.PID(t))
	node.Shim.Kill(t)
	loseRunDir(t)

	_, err := tryReset("--dry-run", "--docker-endpoint=unix:///run/none.sock")
	testnode.Contains(t, "a reset with another endpoint", fmt.Sprint(err), "none.sock")
	done, err := tryReset()
	testnode.Must(t, err)
	testnode.Contains(t, "what it removed", done, pod.Config.GetMetadata().GetName(), ip, dir+"/state")
	testnode.Equal(t, "what is left", testnode.Shell(t, "find "+dir+" /var/lib -maxdepth 3 -name state -path '"+dir+"*' -o -name '*"+pod.ID+"*' -o -name "+ip+" -o -path /var/lib/dockshim"), "")
}

func TestResetOfAnotherStateFolderKeepsTheStoredFlags(t *testing.T) {
	useNoShim(t)
	dir := t.TempDir()
	node.Shim.Start(t, "--state-dir="+dir+"/state")
	node.Shim.Stop(t)
	done, err := tryReset("--state-dir=" + dir + "/mistyped")
	testnode.Must(t, err)
	testnode.Equal(t, "it names the daemon's folder", strings.Contains(done, dir+"/state"), false)
	plan, err := tryReset("--dry-run")
	testnode.Must(t, err)
	testnode.Contains(t, "the next reset", plan, dir+"/state")

	// A guess could miss pods' addresses.
	testnode.WriteFile(t, storedFlags, "damaged")
	testnode.Contains(t, "a reset with damaged flags", fmt.Sprint(errorOf(tryReset())), storedFlags)
	node.Shim.Start(t)
	testnode.Must(t, errorOf(tryReset("--dry-run")))
}

func TestResetAloneRemovesCAdvisorsRecords(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *testnode.Pod){
		"stopped": func(t *testing.T, _ *testnode.Pod) { node.Shim.Stop(t) },
		"killed":  func(t *testing.T, _ *testnode.Pod) { node.Shim.Kill(t) },
		"killed, and the node restarted": func(t *testing.T, pod *testnode.Pod) {
			pod.Stop(t)
			node.Shim.Kill(t)
			node.Dockerd.Stop(t)
			loseRunDir(t)
			node.Dockerd.Start(t)
		},
	} {
		t.Run(name, func(t *testing.T) {
			pod := node.NewPod(t)
			t.Cleanup(func() { node.Shim.Restart(t) })
			c := pod.Run(t, "app", testnode.Idle)
			end(t, pod)
			records, _ := listRecords(t)
			testnode.Equal(t, "the container has a record", records[c.ID] != nil, true)
			testnode.Must(t, errorOf(tryReset("--force")))
			records, tasks := listRecords(t)
			testnode.Equal(t, "records and tasks", len(records)+len(tasks), 0)
		})
	}
}
