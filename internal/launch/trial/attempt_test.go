package trial

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/dockshim/dockshim/internal/agent/wrapper"
	pb "github.com/dockshim/dockshim/proto"
)

func TestEscalate(t *testing.T) {
	broken, slow := errors.New("broken"), context.DeadlineExceeded
	lost, closing := unreachedError{broken}, errors.New("grpc: the client connection is closing: context canceled")
	shim, both := []string{wrapper.ShimRuntime}, []string{wrapper.ShimRuntime, wrapper.NamedRuntime}
	for name, c := range map[string]struct {
		runtimes  []string
		attempts  []error
		grade     grade
		uncertain bool
		words     string
	}{
		"all is well":           {both, []error{nil}, complete, false, wrapper.ShimRuntime},
		"one mishap":            {shim, []error{broken, nil, nil}, complete, false, ""},
		"no user namespaces":    {both, []error{slow, nil, broken}, withoutUsers, false, "broken"},
		"user namespaces hang":  {shim, []error{broken, nil, slow}, withoutUsers, true, "deadline"},
		"only the entry works":  {both, []error{lost, lost, nil}, complete, false, wrapper.NamedRuntime + " "},
		"the shim is not found": {shim, []error{lost, lost}, failed, false, "restart containerd"},
		"dockerd is stopping":   {shim, []error{closing, closing}, failed, true, "closing"},
		"the runtime hangs":     {shim, []error{slow, slow}, failed, true, "trial failed"},
	} {
		t.Run(name, func(t *testing.T) {
			made := 0
			got := escalate(c.runtimes, func(runtime string, users bool) (outcome, error) {
				made++
				return outcome{result: &pb.TrialResult{DockerRuntime: runtime, UserNamespaces: users}}, c.attempts[made-1]
			})
			p := got.result
			text := strings.Join([]string{p.GetDockerRuntime(), p.GetProblem(), p.GetRemedy(), p.GetUserNamespacesProblem()}, " ")
			if made != len(c.attempts) || gradeOf(p) != c.grade || got.uncertain != c.uncertain || !strings.Contains(text, c.words) {
				t.Errorf("after %d attempts got {%v}, uncertain %v; want %+v", made, p, got.uncertain, c)
			}
		})
	}
}
