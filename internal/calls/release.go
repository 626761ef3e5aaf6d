package calls

import "time"

// WaitForRelease asks held until it says no, for up to a second, and returns its last answer.
// It is for what a killed daemon had open: a child that it was starting keeps all of that until it has run its program.
func WaitForRelease(held func() bool) (stillHeld bool) {
	for deadline := time.Now().Add(time.Second); held(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return true
		}
	}
	return false
}
