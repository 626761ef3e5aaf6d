package doctor

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/dockshim/dockshim/internal/core/image"
	pb "github.com/dockshim/dockshim/proto"
)

// checkVerifiers has nothing to say of a node that verifies no images.
func checkVerifiers(verifiers image.Verifiers) []*pb.Finding {
	const c check = "image verifiers"
	names, err := verifiers.List()
	for i := 0; i < len(names) && err == nil; i++ {
		_, err = exec.LookPath(filepath.Join(verifiers.Dir, names[i]))
	}
	if err != nil {
		return []*pb.Finding{c.fail(fmt.Sprintf("every pull is refused: %v", err), "keep only programs in "+verifiers.Dir)}
	} else if len(names) == 0 {
		return nil
	}
	return []*pb.Finding{c.ok("images must pass " + strings.Join(names, ", "))}
}
