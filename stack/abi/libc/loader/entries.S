/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What dlopen() and dlsym() find depends on their caller, which the C library knows by its return
 * address. So no frame of ours may lie between: each calls a function that returns the first
 * argument and the next library's function, and then jumps there.
 */
#if defined(__x86_64__)
#include <cet.h>
#endif

.macro entry name
	.balign 16
	.globl \name
	.type \name, %function
\name:
	.cfi_startproc
#if defined(__x86_64__)
	_CET_ENDBR
	push %rsi
	.cfi_adjust_cfa_offset 8
	call before_\name
	pop %rsi
	.cfi_adjust_cfa_offset -8
	mov %rax, %rdi
	jmp *%rdx
#else
	stp x1, x30, [sp, -16]!
	.cfi_adjust_cfa_offset 16
	.cfi_offset x30, -8
	bl before_\name
	mov x16, x1
	ldp x1, x30, [sp], 16
	.cfi_adjust_cfa_offset -16
	.cfi_restore x30
	br x16
#endif
	.cfi_endproc
	.size \name, . - \name
.endm

	.text
	entry dlopen
	entry dlsym

	.section .note.GNU-stack, "", %progbits
