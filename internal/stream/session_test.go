package stream

import (
	"os"
	"testing"
)

func TestRoomIsKeptForTheExitOfAProcessThatMayStillRun(t *testing.T) {
	const heldByDocker = 1400 << 10
	for name, pid := range map[string]int{"running": os.Getpid(), "not known yet": pidUnknown} {
		if room := (allowance(0) - allowance(pid)) * chunkSize; room < heldByDocker {
			t.Errorf("%s: %d bytes are left for its exit", name, room)
		}
	}
	if fetched := allowance(pidUnknown) * chunkSize; fetched < heldByDocker {
		t.Errorf("only %d bytes are fetched of a process that exits before it is known", fetched)
	}
}
