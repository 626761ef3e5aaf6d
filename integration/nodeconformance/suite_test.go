//go:build integration

package nodeconformance

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/ginkgo"
	"github.com/dockshim/dockshim/integration/internal/testnode"
)

// A suite is one of Kubernetes' test programs, with the flags that point it at this cluster.
type suite struct {
	program string
	flags   []string
}

func clusterSuite() suite {
	return suite{testnode.Tool("kubernetes-tests", "bin", "e2e.test"), []string{"--provider=skeleton", "--kubeconfig=" + os.Getenv("KUBECONFIG")}}
}

// nodeSuite has the specs that only a node can run. Left to itself, it would start a cluster of its own.
func nodeSuite(t *testing.T) suite {
	// It first checks the machine against a list of needs.
	needs := filepath.Join(t.TempDir(), "needs.yaml")
	testnode.WriteFile(t, needs, "os: Linux\n")
	configured := func(path string) string {
		return testnode.Kubectl(t, "config", "view", "--raw", "--output=jsonpath={"+path+"}")
	}
	return suite{testnode.Tool("node-tests", "bin", "e2e_node.test"), []string{
		"--start-services=false", "--prepull-images=false", "--system-spec-file=" + needs, "--feature-gates=ImageVolume=true",
		"--host=" + configured(".clusters[0].cluster.server"), "--bearer-token=" + configured(".users[0].user.token"),
		"--node-name=node", "--container-runtime-endpoint=unix://" + runtimeSocket(),
	}}
}

// run runs the specs whose names match a pattern, of which there must be that many.
func (s suite) run(t *testing.T, pattern string, count int, exceptions ginkgo.Exceptions) {
	report := filepath.Join(t.TempDir(), "report.json")
	chosen := pattern
	if *focus != "" {
		chosen = "(?:" + pattern + ").*(?:" + *focus + ")|(?:" + *focus + ").*(?:" + pattern + ")"
	}
	// Specs mostly wait, so more of them run at once than a small machine has cores.
	command := exec.CommandContext(t.Context(), "ginkgo", slices.Concat(
		[]string{"--no-color", "--procs=6", "--timeout=2h", "--focus=" + chosen, "--json-report=" + report}, exceptions.SkipFlags("--skip"),
		[]string{s.program, "--"}, s.flags)...)
	command.Dir = filepath.Dir(report)
	matches := regexp.MustCompile(pattern).MatchString
	specs := slices.DeleteFunc(ginkgo.Run(t, command, report), func(spec ginkgo.Spec) bool { return !matches(spec.Name()) })
	testnode.Equal(t, "the number of specs", len(specs), count)
	exceptions.Judge(t, specs, *focus)
}
