//go:build linux

package monitor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	osexec "os/exec"
	"path/filepath"
	"slices"

	runc "github.com/containerd/go-runc"

	"github.com/dockshim/dockshim/internal/agent/oci"
)

// runtime is runc, or the program like it that Docker would have run, for one container.
type runtime struct {
	id     string
	folder oci.Folder
	edits  *oci.Edits
	how    oci.Invocation
}

// openRuntime also gives this process what the runtime would have inherited from containerd.
func openRuntime(folder oci.Folder) (*runtime, error) {
	edits, err := folder.Load()
	if err != nil {
		return nil, err
	}
	how, err := folder.LoadInvocation()
	if err != nil {
		return nil, err
	}
	if edits.GVisor != nil {
		how.Root = edits.GVisor.Root
	}
	return &runtime{folder.ID(), folder, edits, how}, how.Inherit()
}

// isRunc is false for a runtime that only behaves like it.
func (r *runtime) isRunc() bool { return filepath.Base(r.edits.Runtime[0]) == oci.Runc }

func (r *runtime) inGVisor() bool { return r.edits.GVisor != nil }

// call runs the runtime, and fails with the cause that it has logged.
func (r *runtime) call(verb func(context.Context, *runc.Runc) error) error {
	log, err := oci.MemoryFile(nil)
	if err != nil {
		return err
	}
	defer log.Close()
	// The runtime's own arguments must come first, and go-runc would put them after the flags.
	command, err := r.edits.RuntimeCommand([]string{"--root", r.how.Root, "--log", log.Name(), "--log-format", "json"})
	if err != nil {
		return err
	}
	// No caller can cancel it. A runtime that is killed halfway leaves what it was making.
	if err := verb(context.Background(), &runc.Runc{Command: command[0], ExtraArgs: command[1:]}); err != nil {
		return loggedCause(log.Name(), err)
	}
	return nil
}

// command is for what go-runc can't say.
func command(client *runc.Runc, args ...string) *osexec.Cmd {
	return osexec.Command(client.Command, slices.Concat(client.ExtraArgs, args)...)
}

func loggedCause(log string, cause error) error {
	text, _ := os.ReadFile(log)
	for line := range bytes.Lines(text) {
		var entry struct{ Level, Msg string }
		if json.Unmarshal(line, &entry) == nil && entry.Level == "error" {
			cause = errors.New(entry.Msg)
		}
	}
	return cause
}

// exec does without go-runc, which would write the environment to disk, and drop the fields that it doesn't know.
func (r *runtime) exec(process []byte, w *wiring, pidFile string) error {
	described, err := oci.MemoryFile(process)
	if err != nil {
		return err
	}
	defer described.Close()
	args := []string{"exec", "--process", described.Name(), "--detach", "--pid-file", pidFile}
	if w.console != nil {
		args = append(args, "--console-socket", w.console.Path())
	}
	return r.call(func(_ context.Context, client *runc.Runc) error {
		cmd := command(client, append(args, r.id)...)
		w.Set(cmd)
		return cmd.Run()
	})
}

// hasRecord is false once the runtime has deleted the container.
func (r *runtime) hasRecord() bool {
	records, _ := filepath.Glob(filepath.Join(r.how.Root, r.id+"*")) // runc's is a folder, and runsc's are files.
	return len(records) > 0
}

func (r *runtime) deleteByForce() error {
	return r.call(func(ctx context.Context, client *runc.Runc) error {
		return client.Delete(ctx, r.id, &runc.DeleteOpts{Force: true})
	})
}
