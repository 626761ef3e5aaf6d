package cri

import (
	"runtime"
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"
	"weak"
)

func TestAReplyThatIsReadSlowlyIsStillGivenBack(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // As in a quiet daemon, only a trim collects.
	synctest.Test(t, func(t *testing.T) {
		s, before := &Server{trims: newTrimTimers()}, allocatedBytes()
		reply := new([largeCall]byte)
		watched := weak.Make(reply)
		s.trimIfLarge(before)
		time.Sleep(10 * time.Second)
		runtime.KeepAlive(reply)
		time.Sleep(15 * time.Second)
		if watched.Value() != nil {
			t.Error("a reply that took 10 s to send is still in memory")
		}
	})
}
