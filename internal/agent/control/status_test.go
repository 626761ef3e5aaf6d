package control

import (
	"os"
	"slices"
	"testing"
)

// A sample is never changed, as the monitors of earlier releases go on writing such files.
func TestStoredStatusesKeepTheirMeaning(t *testing.T) {
	running := Status{MonitorPID: 2698, PID: 2768, StartedAt: 1798877197942396643}
	completed := running
	completed.FinishedAt = 1798877198026745486
	killed, lost := completed, completed
	killed.ExitCode, killed.OOMKilled, lost.ExitLost = 137, true, true

	samples, again := Statuses("testdata"), Statuses(t.TempDir())
	want := map[string]Status{"running": running, "completed": completed, "oom-killed": killed, "exit-lost": lost, "torn": running}
	for _, name := range samples.IDs() {
		got, found := samples.Load(name)
		if !found || got != want[name] {
			t.Errorf("%s: got %+v, want %+v", name, got, want[name])
		}
		if !got.Ended() {
			continue
		}
		if again.Begin(name, running) != nil || again.Add(name, got) != nil {
			t.Fatal("cannot write", name)
		}
		stored, _ := os.ReadFile(samples.path(name))
		if written, _ := os.ReadFile(again.path(name)); !slices.Equal(written, stored) {
			t.Errorf("%s is now written as\n%s", name, written)
		}
	}
	if len(samples.IDs()) != len(want) {
		t.Errorf("the samples are %q", samples.IDs())
	}
}

func TestANewRunReplacesTheLastOnesExit(t *testing.T) {
	statuses, next := Statuses(t.TempDir()), Status{PID: 2, StartedAt: 3}
	if statuses.Add("id", Status{PID: 1, StartedAt: 1, FinishedAt: 2}) != nil || statuses.Begin("id", next) != nil {
		t.Fatal("cannot write")
	}
	if got, _ := statuses.Load("id"); got != next {
		t.Errorf("got %+v", got)
	}
}

func TestAProcessThatHasTakenAMonitorsPIDIsNoMonitor(t *testing.T) {
	if Alive(os.Getpid()) {
		t.Error("the test passes for one")
	}
}
