//go:build integration

package vm

import "testing"

// testKernelPatches has the kernel patch its scheduler again and again, while every CPU runs it. Pods cause
// such patches too, but rarely. An emulator that can't bear them panics here, and not once in many boots.
func testKernelPatches(t *testing.T) {
	sh(t, `systemd-run --quiet --unit=switching sh -c 'for i in 1 2; do yes | cat | cat >/dev/null & done; wait'`)
	defer sh(t, "systemctl stop switching")
	sh(t, "for i in $(seq 200); do echo 1 >/proc/sys/kernel/sched_schedstats; echo 0 >/proc/sys/kernel/sched_schedstats; done")
}
