#include "textflag.h"

// This code is copied into a file of its own, so it must not refer to anything outside itself.
TEXT sleeper<>(SB), NOSPLIT|NOFRAME, $0
	// With SIGCHLD ignored, the kernel itself reaps the pod's orphans.
	MOVQ $1, (SP)      // SIG_IGN, with no flags, restorer or mask.
	XORL DX, DX
	MOVQ DX, 8(SP)
	MOVQ DX, 16(SP)
	MOVQ DX, 24(SP)
	MOVL $17, DI       // SIGCHLD
	MOVQ SP, SI
	MOVL $8, R10       // The size of the mask.
	MOVL $13, AX       // rt_sigaction
	SYSCALL

	MOVQ $0x4002, (SP) // The set of SIGTERM and SIGINT.

wait:
	MOVQ SP, DI
	XORL SI, SI
	XORL DX, DX
	MOVL $8, R10       // The size of the set.
	MOVL $128, AX      // rt_sigtimedwait, with no time limit.
	SYSCALL
	TESTQ AX, AX
	JS   wait          // It was only stopped and continued.

	XORL DI, DI
	MOVL $231, AX      // exit_group
	SYSCALL

TEXT ·sleeperCode(SB), NOSPLIT, $0-8
	LEAQ sleeper<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET
