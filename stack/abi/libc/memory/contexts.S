/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * These copy their caller's registers and signal mask, and return twice, so no frame of ours may
 * lie between. Each keeps its two arguments, calls a function of masks.c, and jumps to the C
 * library's function, which that returns.
 */
#if defined(__x86_64__)
#include <cet.h>
#endif

.macro frameless name, prepare
	.text
	.balign 16
	.globl \name
	.type \name, %function
\name:
	.cfi_startproc
#if defined(__x86_64__)
	_CET_ENDBR
	sub $24, %rsp
	.cfi_adjust_cfa_offset 24
	mov %rdi, (%rsp)
	mov %rsi, 8(%rsp)
	call \prepare
	mov (%rsp), %rdi
	mov 8(%rsp), %rsi
	add $24, %rsp
	.cfi_adjust_cfa_offset -24
	jmp *%rax
#else
	stp x0, x1, [sp, -32]!
	.cfi_adjust_cfa_offset 32
	str x30, [sp, 16]
	.cfi_offset x30, -16
	bl \prepare
	mov x16, x0
	ldr x30, [sp, 16]
	.cfi_restore x30
	ldp x0, x1, [sp], 32
	.cfi_adjust_cfa_offset -32
	br x16
#endif
	.cfi_endproc
	.size \name, . - \name
.endm

frameless __sigsetjmp, before_sigsetjmp
frameless getcontext, before_getcontext
frameless swapcontext, before_swapcontext
frameless vfork, before_vfork

	.section .note.GNU-stack, "", %progbits
