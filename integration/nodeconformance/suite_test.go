//go:build integration

// Package nodeconformance runs Kubernetes' own end-to-end tests of a node, unmodified, on a one-node cluster.
package nodeconformance

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/cluster"
	"github.com/dockshim/dockshim/integration/internal/ginkgo"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

var (
	node = testnode.New(testnode.Config{
		Tools: []string{"kubernetes", "kubernetes-tests", "e2e-images"}, Dockerd: testnode.DockerdOptions{SeparateContainerd: true},
		Ready: startCluster,
	})
	control = flag.Bool("control", false, "run the specs on containerd, to tell the test node's failures from dockshim's")
	focus   = flag.String("focus", "", "run and judge only the specs that also match this regular expression")
)

func TestMain(m *testing.M) {
	flag.Parse()
	node.Main(m)
}

func startCluster(t testnode.T) {
	testnode.Command(t, "cp", "-rT", testnode.Tool("e2e-images", "registry"), testnode.RegistryStore)
	var options cluster.KubeletOptions
	if *control {
		testnode.StartPeer(t)
		options.Socket = testnode.PeerSocket
	}
	cluster.Start(t, options)
}

func TestNodeConformance(t *testing.T) {
	runSpecs(t, `\[NodeConformance\]`, 166, ginkgo.Exceptions{{
		Applies: !kernelHasDummyLinks(), Pattern: `PrivilegedPod.*should enable privileged commands`, Count: 1,
		Says: "ip link add dummy1", Cause: "it adds a dummy link, which this kernel lacks",
	}})
}

func kernelHasDummyLinks() bool {
	return exec.Command("unshare", "--net", "ip", "link", "add", "trial", "type", "dummy").Run() == nil
}

// runSpecs runs the specs whose names match a pattern, of which there must be that many.
func runSpecs(t *testing.T, pattern string, count int, exceptions ginkgo.Exceptions) {
	report := filepath.Join(t.TempDir(), "report.json")
	chosen := pattern
	if *focus != "" {
		chosen = "(?:" + pattern + ").*(?:" + *focus + ")|(?:" + *focus + ").*(?:" + pattern + ")"
	}
	// Specs mostly wait, so more of them run at once than a small machine has cores.
	suite := exec.CommandContext(t.Context(), "ginkgo", slices.Concat(
		[]string{"--no-color", "--procs=6", "--timeout=2h", "--focus=" + chosen, "--json-report=" + report}, exceptions.SkipFlags("--skip"),
		[]string{testnode.Tool("kubernetes-tests", "bin", "e2e.test"), "--", "--provider=skeleton", "--kubeconfig=" + os.Getenv("KUBECONFIG")})...)
	suite.Dir = filepath.Dir(report)
	matches := regexp.MustCompile(pattern).MatchString
	specs := slices.DeleteFunc(ginkgo.Run(t, suite, report), func(s ginkgo.Spec) bool { return !matches(s.Name()) })
	testnode.Equal(t, "the number of specs", len(specs), count)
	exceptions.Judge(t, specs, *focus)
}
