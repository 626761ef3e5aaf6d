//go:build integration

package install

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

const kubeletFlag = "\n  --container-runtime-endpoint=unix://" + testnode.Socket

func TestSetupOfANewNode(t *testing.T) {
	const theirs = "{\n\t\"max-concurrent-downloads\": 2\n}\n"
	testnode.WriteFile(t, daemonJSON, theirs)
	defer os.Remove(daemonJSON)
	testnode.Must(t, os.Remove(testnode.CNIConfigFile))
	bystander := testnode.Docker(t, "run", "--detach", "--network=none", testnode.Busybox, "sleep", "86400")
	defer testnode.Docker(t, "rm", "--force", bystander)
	processes := func() string {
		return property(t, "docker", "MainPID") + " " + testnode.Docker(t, "inspect", "--format", "{{.State.Pid}}", bystander)
	}
	before, running := files(t), processes()

	out := run(t, "echo y | "+oneFile+" setup --pinned-images=kept")
	t.Log(out)
	testnode.Contains(t, "the output", out, "Go ahead?", "OK    live-restore", "the trial passed", "network add-on", "--cri-socket=unix://"+testnode.Socket, kubeletFlag)
	testnode.Equal(t, "the units", sh(t, "systemctl is-enabled dockshim.socket dockshim; systemctl is-active dockshim"), "enabled\nenabled\nactive")
	testnode.Equal(t, "the backup", testnode.ReadFile(t, daemonJSON+".before-dockshim"), theirs)
	testnode.Contains(t, "crictl, with no flag,", sh(t, "crictl version"), "RuntimeName:  docker")
	testnode.Equal(t, "the settings", testnode.ReadFile(t, "/etc/dockshim/config.yaml"), "pinned-images: [\"kept\"]\n")
	useCNI(t)
	wantEveryFeature(t, testnode.Socket)

	installed, daemon := files(t), property(t, "dockshim", "MainPID")
	for _, program := range []string{oneFile, "dockshim"} {
		testnode.Contains(t, "another run", run(t, program+" setup </dev/null"), "Nothing to change.", kubeletFlag)
	}
	wantSame(t, "after another run, the node", files(t), installed)
	testnode.Equal(t, "the daemon", property(t, "dockshim", "MainPID"), daemon)

	// systemd skips such a line.
	testnode.WriteFile(t, "/etc/default/dockshim", "export DOCKSHIM_FLAGS=\"--pod-holder=pause\"\n")
	testnode.Contains(t, "the status", run(t, "systemctl restart dockshim && dockshim status"), "--pod-holder=pause asks")
	testnode.Must(t, os.Remove("/etc/default/dockshim"))

	t.Log(run(t, "dockshim reset"))
	wantSame(t, "after a reset, the node", files(t), before)
	testnode.Equal(t, "the units that are left", sh(t, "systemctl list-units --all --no-legend 'dockshim.*'"), "")
	testnode.Equal(t, "dockerd and its container", processes(), running)
}

func TestSetupGoesOnAfterAKill(t *testing.T) {
	before := files(t)
	killAt(t, "Install dockshim", 0, syscall.SIGKILL)
	testnode.Contains(t, "what is left to do", run(t, oneFile+" setup --dry-run"), "The plan:", "dockshim.service")
	killAt(t, daemonJSON, 0, syscall.SIGKILL)
	killAt(t, "dockshim.service", 0, syscall.SIGKILL)
	killAt(t, "dockshim.service", time.Second, syscall.SIGKILL)
	testnode.Contains(t, "the last run", run(t, oneFile+" setup --yes"), "the trial passed", kubeletFlag)
	testnode.Contains(t, "the one after it", run(t, oneFile+" setup --dry-run"), "Nothing to change.")

	t.Run("an upgrade and a reset spare a pod", func(t *testing.T) {
		_, c := servePage(t, testnode.Socket, testnode.PodConfig(t))
		process := c.PID(t)
		run(t, "cp "+oneFile+" /root/newer && echo >>/root/newer && /root/newer setup </dev/null && cmp /root/newer /proc/$(systemctl show --value -p MainPID dockshim)/exe")
		testnode.Equal(t, "the container's process", c.PID(t), process)
		out, _ := try("dockshim reset")
		testnode.Contains(t, "the refusal", out, "these pods still run")
		testnode.Equal(t, "the log, from a dockshim that still runs,", sh(t, "crictl logs "+c.ID), "started")
	})
	run(t, "dockshim reset")
	wantSame(t, "after a reset, the node", files(t), before)
}

// TestWays has containerd run on throughout, though it remembers where it first found the shim binary.
func TestWays(t *testing.T) {
	for _, way := range []struct{ name, install, program, remove string }{
		{"the one file", "true", oneFile, "true"},
		{"the deb", "dpkg --install dockshim.deb", "dockshim", "dpkg --purge dockshim"},
		{"make, in a clone", "true", "clone/bin/dockshim", "true"},
		{"make install", "cp -r staged/usr /", "dockshim", "cd staged; find usr -type f -exec rm /{} \\;"},
		{"go install", "true", "gobin/dockshim", "true"},
	} {
		t.Run(way.name, func(t *testing.T) {
			run(t, way.install)
			testnode.Contains(t, "the output", run(t, way.program+" setup --yes"), "the trial passed", kubeletFlag)
			testnode.Contains(t, "the daemon's version", run(t, "dockshim status"), "commit "+sh(t, "cat commit"))
			testnode.Contains(t, "another run", run(t, way.program+" setup"), "Nothing to change.")
			wantEveryFeature(t, testnode.Socket)
			if way.name == "the deb" {
				out, _ := try("clone/bin/dockshim setup --yes")
				testnode.Contains(t, "the setup of another build", out, "another dockshim is installed as /usr/bin/dockshim")
			}
			run(t, "dockshim reset")
			run(t, "("+way.remove+")")
			testnode.Equal(t, "what is left", sh(t, "find /etc /usr/bin /usr/local/bin /usr/local/lib /var/lib /opt -name '*dockshim*'"), "")
		})
	}
}
