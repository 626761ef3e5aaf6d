//go:build linux && (amd64 || arm64)

package holder

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

var emulator = flag.String("emulator", "", "the program that runs the sleeper, in a build for another machine")

func TestTheSleeperWaitsForItsSignals(t *testing.T) {
	file, err := Sleeper()
	path := filepath.Join(t.TempDir(), sleeperName)
	if err != nil || os.WriteFile(path, file, 0o700) != nil {
		t.Fatal("cannot write the sleeper:", err)
	}
	// A child inherits the blocked signals of the thread that starts it.
	runtime.LockOSThread()
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, &unix.Sigset_t{Val: [16]uint64{1<<(unix.SIGTERM-1) | 1<<(unix.SIGINT-1)}}, nil); err != nil {
		t.Fatal(err)
	}
	for _, signal := range []syscall.Signal{unix.SIGTERM, unix.SIGINT} {
		cmd := exec.CommandContext(t.Context(), path)
		if *emulator != "" {
			cmd = exec.CommandContext(t.Context(), *emulator, path)
		}
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		awaitState := func(want string) {
			for began := time.Now(); ; time.Sleep(time.Millisecond) {
				stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", cmd.Process.Pid))
				if strings.Contains(string(stat), ") "+want) {
					return
				} else if time.Since(began) > 20*time.Second {
					t.Fatalf("want the state %s, got %.30s", want, stat)
				}
			}
		}
		awaitState("S")
		_ = cmd.Process.Signal(unix.SIGSTOP)
		awaitState("T")
		_ = cmd.Process.Signal(unix.SIGCONT)
		awaitState("S")
		_ = cmd.Process.Signal(signal)
		if err := cmd.Wait(); err != nil {
			t.Errorf("after %v: %v", signal, err)
		}
	}
}
