#include "textflag.h"

// This code is copied into a file of its own, so it must not refer to anything outside itself.
TEXT sleeper<>(SB), NOSPLIT|NOFRAME, $0
	// With SIGCHLD ignored, the kernel itself reaps the pod's orphans.
	MOVD $1, R4      // SIG_IGN, with no flags, restorer or mask.
	STP  (R4, ZR), (RSP)
	STP  (ZR, ZR), 16(RSP)
	MOVD $17, R0     // SIGCHLD
	MOVD RSP, R1
	MOVD $0, R2
	MOVD $8, R3      // The size of the mask.
	MOVD $134, R8    // rt_sigaction
	SVC

	MOVD $0x4002, R4 // The set of SIGTERM and SIGINT.
	MOVD R4, (RSP)

wait:
	MOVD RSP, R0
	MOVD $0, R1
	MOVD $0, R2
	MOVD $8, R3      // The size of the set.
	MOVD $137, R8    // rt_sigtimedwait, with no time limit.
	SVC
	CMP  $0, R0
	BLT  wait        // It was only stopped and continued.

	MOVD $0, R0
	MOVD $94, R8     // exit_group
	SVC

TEXT ·sleeperCode(SB), NOSPLIT, $0-8
	MOVD $sleeper<>(SB), R0
	MOVD R0, ret+0(FP)
	RET
