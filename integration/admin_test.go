//go:build integration

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/dockshim/dockshim/integration/internal/testnode"
	"github.com/dockshim/dockshim/proto"
)

func TestAdminStatus(t *testing.T) {
	before := adminStatus(t).GetCounts()
	pod := node.NewPod(t)
	pod.Run(t, "job", "true").Wait(t)
	pod.Run(t, "server", testnode.Idle)

	status := adminStatus(t)
	if c := status.GetCounts(); c.GetPods()-before.GetPods() != 1 || c.GetReadyPods()-before.GetReadyPods() != 1 ||
		c.GetContainers()-before.GetContainers() != 2 || c.GetRunningContainers()-before.GetRunningContainers() != 1 {
		t.Errorf("the counts went from %v to %v", before, c)
	}
	d := status.GetDocker()
	got := fmt.Sprint(d.GetVersion(), " ", d.GetCgroupDriver(), " ", status.GetCgroupVersion())
	if want := testnode.Docker(t, "info", "--format", "{{.ServerVersion}} {{.CgroupDriver}} {{.CgroupVersion}}"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if (d.GetImageStore() == "containerd") != (node.Setup == testnode.Containerd) || status.GetMirrorAgeSeconds() <= 0 {
		t.Errorf("the status is %v", status)
	}
	row := regexp.MustCompile(fmt.Sprintf(`(?m)^dockerd +%d +dockerd +-?\d+ +/`, node.Dockerd.PID()))
	testnode.Eventually(t, func() error {
		if table := testnode.Command(t, testnode.Binary, "status"); !row.MatchString(table) {
			return fmt.Errorf("dockerd has no row in\n%s", table)
		}
		return nil
	})
}

// systemd leaves a unit there if accounting is off for it.
func TestAdminStatusNeverReportsTheRootCgroup(t *testing.T) {
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil {
		// The root of a v2 node may hold no process, but a cgroup can lack its memory files.
		t.Cleanup(func() { node.Dockerd.Restart(t); testnode.Eventually(t, node.Ready) })
		testnode.Command(t, "sh", "-c", `mkdir -p $0; cat /run/docker.pid >$0/cgroup.procs`, "/sys/fs/cgroup/no/accounting")
	}
	if runtime := awaitNote(t, "accounting is off"); runtime.GetCgroup() != "" || runtime.GetUsage() != nil {
		t.Errorf("the runtime is %v", runtime)
	}
}

// wantDoctor runs a command that ends in dockshim, with doctor's flags, and checks one finding and the exit status.
func wantDoctor(t *testing.T, command, flags, check string, level proto.Finding_Level, detail string) {
	t.Helper()
	out, err := testnode.Output(exec.Command("sh", "-c", command+" doctor -o json "+flags))
	var report proto.DoctorResponse
	if jsonErr := protojson.Unmarshal([]byte(out), &report); jsonErr != nil {
		t.Fatalf("%v, %v:\n%s", err, jsonErr, out)
	}
	found := slices.ContainsFunc(report.GetFindings(), func(f *proto.Finding) bool {
		return f.GetCheck() == check && f.GetLevel() == level && strings.Contains(f.GetDetail(), detail)
	})
	if !found || (err != nil) != (level == proto.Finding_FAIL) {
		t.Errorf("want %s to be %v with %q; got %v and\n%s", check, level, detail, err, out)
	}
}

func TestAdminDoctor(t *testing.T) {
	node.Shim.Use(t, "--pod-holder=pause")
	node.NewPod(t) // pulls the pause image
	wantDoctor(t, "dockshim", "", "pause image", proto.Finding_OK, "pause")
	wantDoctor(t, "dockshim", "", "live-restore", proto.Finding_WARN, "off")
	wantDoctor(t, "dockshim", "", "forwarding", proto.Finding_OK, "ACCEPT")
	wantDoctor(t, "dockshim", "--cni-bin-dir=/nowhere", "CNI", proto.Finding_FAIL, "bridge")

	// The daemon's flags count, not the defaults.
	node.Shim.Use(t, "--cni-conf-dir=/nowhere")
	wantDoctor(t, "dockshim", "", "CNI", proto.Finding_FAIL, "/nowhere")

	node.Shim.Stop(t)
	wantDoctor(t, "dockshim", "", "daemon", proto.Finding_WARN, testnode.Socket)
	wantDoctor(t, "dockshim", "--docker-endpoint=unix:///run/none.sock", "docker", proto.Finding_FAIL, "none.sock")
	wantDoctor(t, "setpriv --bounding-set=-sys_admin --inh-caps=-sys_admin dockshim", "", "capabilities", proto.Finding_FAIL, "CAP_SYS_ADMIN")
	wantDoctor(t, `unshare --net sh -c 'iptables -P FORWARD DROP && exec dockshim "$@"' -`, "", "forwarding", proto.Finding_WARN, "DROP")
	if table := testnode.Command(t, testnode.Binary, "doctor"); !strings.Contains(table, "to fix: ") {
		t.Errorf("the table is\n%s", table)
	}
	if _, err := testnode.Output(exec.Command(testnode.Binary, "status")); err == nil || !strings.Contains(err.Error(), testnode.Socket) {
		t.Errorf("status, without a daemon: %v", err)
	}
}

func TestAdminWithoutDocker(t *testing.T) {
	t.Cleanup(func() { node.Dockerd.Start(t); testnode.Eventually(t, node.Ready) })
	node.Dockerd.Stop(t)
	awaitNote(t, "dockerd is not found")
	if status := adminStatus(t); status.GetCounts() != nil || status.GetCountsError() == "" || len(status.GetRuntime().GetProcesses()) > 0 {
		t.Errorf("the status is %v", status)
	}
	wantDoctor(t, "dockshim", "", "docker", proto.Finding_FAIL, "docker.sock")
}
