package testnode

import (
	"os"
	"os/exec"
	"strings"
	"time"
)

// envGuest makes the guest of integration/vm the node, so that Docker and dockshim get their cgroups from its systemd.
const envGuest = "DOCKSHIM_GUEST"

// GuestTimeout is the Timeout of suites that were written for a native node, when they run under emulation.
const GuestTimeout = 10 * time.Minute

// GuestIsNode reports whether the node is a whole guest, with no seal around it.
func GuestIsNode() bool { return os.Getenv(envGuest) != "" }

// NeedGuest ends the caller, which is about to reconfigure the machine, unless that is the throw-away guest.
func NeedGuest(t T) {
	t.Helper()
	if source, _ := Output(exec.Command("findmnt", "-no", "FSTYPE,SOURCE", "/run/job")); strings.Join(strings.Fields(source), " ") != "9p job" {
		t.Fatalf("this reconfigures the machine that it runs on: use one of the make test-vm targets")
	}
}

// clearGuest stops the guest's own Docker, since a node starts and kills its daemons itself.
func clearGuest(t T) {
	NeedGuest(t)
	Command(t, "sh", "-ec", "systemctl stop docker.socket docker containerd; iptables -P FORWARD ACCEPT")
}

// CgroupParent is the cgroup that a kubelet on this node would give a pod.
func CgroupParent(uid string) string {
	if GuestIsNode() {
		return "/kubepods.slice/kubepods-pod" + uid + ".slice"
	}
	return "/kubepods/pod" + uid
}
