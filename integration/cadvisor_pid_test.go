//go:build integration

package integration

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/integration/internal/testnode"
)

func TestCAdvisorHasAPodsPIDWhileCNIIsStillAtWork(t *testing.T) {
	dir := t.TempDir()
	installAddOn(t, "#!/bin/sh\n[ $CNI_COMMAND != ADD ] || { echo $CNI_CONTAINERID >"+dir+"/id; until [ -e "+dir+"/go ]; do sleep 0.05; done; }\n"+
		strings.TrimPrefix(passOn, "#!/bin/sh\n"))
	made := make(chan error)
	go func() { made <- errorOf(node.TryRunPod(t, testnode.PodConfig(t), "")) }()
	defer func() {
		testnode.WriteFile(t, dir+"/go", "")
		testnode.Must(t, <-made)
	}()
	testnode.Within(t, testnode.Timeout/4, func() error {
		text, err := os.ReadFile(dir + "/id")
		id := strings.TrimSpace(string(text))
		_, tasks, listErr := testnode.ListRecords()
		if err = errors.Join(err, listErr); err != nil || tasks[id].GetPid() == 0 {
			return errors.Join(err, errors.New("the pod's task has no pid"))
		}
		cgroups, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", tasks[id].GetPid()))
		return errors.Join(err, testnode.Is("that process is in the pod's cgroup", strings.Contains(string(cgroups), id), true))
	})
}
