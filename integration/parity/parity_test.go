//go:build integration

// Package parity gives containerd's CRI and dockshim the same requests, shaped as a kubelet sends them, and
// compares all that a pod or its operator could see. Every difference must be a row of differences_test.go.
package parity

import (
	"flag"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// fixtures holds what the shapes mount and name.
const fixtures = "/var/lib/parity"

var (
	quick = flag.Bool("quick", false, "run only the shapes that are marked quick")

	node = testnode.New(testnode.Config{Prepare: makeFixtures, Ready: func(t testnode.T) { peer = testnode.StartPeer(t) }})
	peer *testnode.Peer
)

func TestMain(m *testing.M) { node.Main(m) }

func makeFixtures(t testnode.T) {
	for name, text := range map[string]string{
		"data/file": "data\n", "data/below/.keep": "", "odd name,with:signs/file": "odd\n", "private/.keep": "",
		"resolv.conf": "nameserver 192.0.2.99\n", "hosts": "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n",
		"no-mkdir.json": `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}]}`,
		"log.json":      `{"defaultAction": "SCMP_ACT_LOG"}`,
		"errno.json": `{"defaultAction": "SCMP_ACT_ALLOW", "architectures": ["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"],
			"syscalls": [{"names": ["mkdir", "mkdirat", "no_such_call"], "action": "SCMP_ACT_ERRNO", "errnoRet": 28}]}`,
		"broken.json": `{"defaultAction": `,
	} {
		testnode.WriteFile(t, fixtures+"/"+name, text)
	}
	testnode.Command(t, "sh", "-ec", `cd `+fixtures+`
		mount -t tmpfs tmpfs data/below; mount -t tmpfs tmpfs private; mount --make-private private
		mkdir memory strict devices; mount -t tmpfs -o size=128m tmpfs memory; mount -t tmpfs -o noexec,nosuid,nodev tmpfs strict
		ln -s data link; ln -s absent dangling; mkfifo fifo; mknod devices/zero c 1 5; mknod devices/full c 1 7; ln -s /dev/zero zero`)
	testnode.WriteFile(t, "/etc/cdi/gadget.json", `{"cdiVersion": "0.6.0", "kind": "example.com/gadget", "devices": [{"name": "first",
		"containerEdits": {"env": ["GADGET=first"], "deviceNodes": [{"path": "/dev/gadget", "hostPath": "/dev/zero"}]}}]}`)
	for name, script := range plugins {
		testnode.Must(t, os.WriteFile(testnode.CNIBinDir+"/"+name, []byte(script), 0o755))
	}
}

func TestParity(t *testing.T) {
	shapes := slices.Concat(podShapes, processShapes, securityShapes, mountShapes, resourceShapes, imageShapes)
	if count := len(shapes) + len(networkShapes); count < 150 {
		t.Fatalf("there are only %d shapes", count)
	}
	judge := newJudge(node.Dockerd.HasAPI(t, "1.48"))
	for _, cri := range []*testnode.CRI{peer.CRI, node.CRI} {
		cri.Pull(t, testnode.Pause)
		cri.Pull(t, testnode.Busybox)
	}
	run := func(t *testing.T, s shape) {
		if *quick && !s.quick {
			return
		}
		t.Run(s.name, func(t *testing.T) {
			if s.cni == nil {
				t.Parallel()
			} else {
				useNetwork(t, s.cni)
			}
			r := s.requests(t)
			theirs, ours := observe(t, peer.CRI, s, r), observe(t, node.CRI, s, r)
			// Two runtimes that fail alike, as on a typo in a shape, would agree on nothing worth knowing.
			if got, fails := theirs[outcome], strings.HasSuffix(theirs[outcome], "fails"); fails != s.fails {
				t.Errorf("on containerd the outcome is %q, which the shape doesn't expect", got)
			}
			judge.compare(t, s.name, theirs, ours)
		})
	}
	t.Run("pods", func(t *testing.T) {
		for _, s := range shapes {
			run(t, s)
		}
	})
	t.Run("networks", func(t *testing.T) {
		for _, s := range networkShapes {
			run(t, s)
		}
	})
	t.Logf("compared %d facts of %d shapes", judge.facts, judge.shapes)
	if judge.shapes == len(shapes)+len(networkShapes) {
		judge.wantEveryRowSeen(t)
	}
}

// facts are what was seen of one shape on one runtime, by name.
type facts map[string]string

func namesOf(a, b facts) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b)))))
}
