package cadvisor

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v2"
	"github.com/containerd/containerd/api/types/task"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// These tests run on a fake clock, and their Keeper has no containerd: it is as if that hung.

func timeStart(t *testing.T, k *Keeper, id string) time.Duration {
	t.Helper()
	began := time.Now()
	k.AwaitRecord(t.Context(), id)()
	return time.Since(began)
}

func TestAStartWaitsForItsRecordButOnlyOnceInVain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := New("stub", "")
		for _, id := range []string{"prompt", "first", "second"} {
			k.Set(Entry{ID: id})
		}
		prompt, _ := k.entries.get("prompt")
		time.AfterFunc(3*time.Millisecond, prompt.recorded.set)
		for _, c := range []struct {
			id   string
			want time.Duration
		}{{"prompt", 3 * time.Millisecond}, {"unknown", 0}, {"first", silenceTimeout}, {"second", 0}} {
			if got := timeStart(t, k, c.id); got != c.want {
				t.Errorf("the start of %s waited %v, want %v", c.id, got, c.want)
			}
		}

		off := New("", "")
		off.Set(Entry{ID: "first"})
		if got := timeStart(t, off, "first"); got != 0 {
			t.Errorf("with the records off, a start waited %v", got)
		}
	})
}

func TestAStartWaitsLongerForABusyContainerd(t *testing.T) {
	for code, want := range map[codes.Code]time.Duration{
		codes.OK: busyTimeout, codes.NotFound: busyTimeout, codes.Unavailable: silenceTimeout, codes.DeadlineExceeded: silenceTimeout,
	} {
		synctest.Test(t, func(t *testing.T) {
			k := New("stub", "")
			k.Set(Entry{ID: "last"})
			call := func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error {
				return status.Error(code, "")
			}
			for at := silenceTimeout / 2; at < 2*busyTimeout; at += silenceTimeout {
				time.AfterFunc(at, func() { _ = k.countAnswer(t.Context(), "", nil, nil, nil, call) })
			}
			if got := timeStart(t, k, "last"); got != want {
				t.Errorf("while other calls ended with %v, the start waited %v, want %v", code, got, want)
			}
		})
	}
}

func TestStateOverALife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := New("stub", "")
		k.stalled.Store(true)
		want := func(when string, status task.Status, pid uint32, wait time.Duration) {
			began := time.Now()
			got, err := k.tasks.state(context.Background(), &taskapi.StateRequest{ID: "a"})
			if err != nil || got.GetStatus() != status || got.GetPid() != pid || time.Since(began) != wait {
				t.Errorf("%s: got %v, %v after %v; want %v, pid %d after %v", when, got, err, time.Since(began), status, pid, wait)
			}
		}
		k.Set(Entry{ID: "a"})
		want("before the start", task.Status_UNKNOWN, 0, 0)
		made := k.AwaitRecord(t.Context(), "a")
		want("in a slow start", task.Status_UNKNOWN, 0, pidTimeout)
		time.AfterFunc(time.Millisecond, func() { k.Set(Entry{ID: "a", Phase: Running, PID: 7}) })
		want("as the start ends", task.Status_RUNNING, 7, time.Millisecond)
		made()
		k.Set(Entry{ID: "a", Phase: Ended})
		want("after the exit", task.Status_STOPPED, 0, 0)
		k.Remove("a")
		want("after the removal", task.Status_STOPPED, 0, 0)
	})
}

func TestOnlyWhatMayHaveACgroupIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := New("stub", "")
		k.Set(Entry{ID: "old", Phase: Ended})
		for _, id := range []string{"exits", "runs again"} {
			k.Set(Entry{ID: id, Phase: Running})
			k.Set(Entry{ID: id, Phase: Ended})
		}
		k.Set(Entry{ID: "runs again", Phase: Running})
		if ended := k.entries.in(Ended); len(ended) != 1 || ended[0] != "exits" {
			t.Errorf("just after the exit, the ended entries are %v", ended)
		}
		time.Sleep(linger + time.Second)
		if ended, running := k.entries.in(Ended), k.entries.in(Running); len(ended) != 0 || len(running) != 1 {
			t.Errorf("later, %v are ended and %v running", ended, running)
		}
	})
}

func TestADeletedTaskIsNotTakenForALiveOne(t *testing.T) {
	k := New("stub", "")
	k.Set(Entry{ID: "app", Phase: Running, PID: 7})
	served := func(when string, want bool) {
		t.Helper()
		if _, err := k.tasks.state(t.Context(), &taskapi.StateRequest{ID: "app"}); err != nil || k.tasks.serves("app") != want {
			t.Errorf("%s: served is %v, want %v (%v)", when, !want, want, err)
		}
	}
	served("when handed over", true)
	_, _ = k.tasks.delete(t.Context(), &taskapi.DeleteRequest{ID: "app"})
	served("when deleted", false)
	_, _ = k.tasks.create(t.Context(), &taskapi.CreateTaskRequest{ID: "app", Bundle: t.TempDir()})
	served("when made again", true)
}
