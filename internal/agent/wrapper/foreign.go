//go:build linux

package wrapper

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

// Any of Docker's containers may come here, as when the wrapper is its default runtime. One that has neither edits
// nor oci.Guard is foreign, and runs on runc as Docker made it.

// foreignFile marks the bundle of such a container. The edits remove the guard, so a running container's spec
// would not tell it from one of ours that has lost its edits.
const foreignFile = "dockshim-foreign"

// markForeign takes a bundle from which no container has been created yet. It fails if that needs edits.
func markForeign(bundle string) error {
	if _, err := oci.NoEdits(bundle); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(bundle, foreignFile), nil, 0o600)
}

// asForeign returns the edits that say which runtime to become, unless the container may be one of ours.
func (c *call) asForeign(shim string) (*oci.Edits, error) {
	bundle := filepath.Dir(c.flags["--log"]) // A shim names the bundle only at the creation, but keeps runc's log there.
	if c.creates() {
		bundle = c.flags["--bundle"]
		if err := markForeign(bundle); err != nil {
			return nil, err
		}
		stepAside(bundle, shim)
	}
	if _, err := os.Stat(filepath.Join(bundle, foreignFile)); err != nil {
		return nil, errors.New("it was not created without them")
	}
	return oci.NoEdits(bundle)
}
