/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The C library searches the RUNPATH of whoever calls dlopen(), and knows the caller by its return
 * address. So no frame of ours may lie between: this lets libraries.c change the file, and jumps.
 */
#if defined(__x86_64__)
#include <cet.h>
#endif

	.text
	.balign 16
	.globl dlopen
	.type dlopen, %function
dlopen:
	.cfi_startproc
#if defined(__x86_64__)
	_CET_ENDBR
	push %rsi
	.cfi_adjust_cfa_offset 8
	call before_dlopen
	pop %rsi
	.cfi_adjust_cfa_offset -8
	mov %rax, %rdi
	jmp *%rdx
#else
	stp x1, x30, [sp, -16]!
	.cfi_adjust_cfa_offset 16
	.cfi_offset x30, -8
	bl before_dlopen
	mov x16, x1
	ldp x1, x30, [sp], 16
	.cfi_adjust_cfa_offset -16
	.cfi_restore x30
	br x16
#endif
	.cfi_endproc
	.size dlopen, . - dlopen

	.section .note.GNU-stack, "", %progbits
