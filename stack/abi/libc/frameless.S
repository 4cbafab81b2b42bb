/* SPDX-License-Identifier: BSD-3-Clause */
/* See frameless.h. */
#if defined(__x86_64__)
#include <cet.h>
#endif

.macro frameless name
	.text
	.balign 16
	.globl \name
	.type \name, %function
\name:
	.cfi_startproc
#if defined(__x86_64__)
	_CET_ENDBR
	mov (%rsp), %rcx
	sub $24, %rsp
	.cfi_adjust_cfa_offset 24
	mov %rsi, (%rsp)
	mov %rdx, 8(%rsp)
	call before_\name
	mov %rax, %rdi
	mov %rdx, %r11
	mov (%rsp), %rsi
	mov 8(%rsp), %rdx
	add $24, %rsp
	.cfi_adjust_cfa_offset -24
	jmp *%r11
#else
	stp x1, x2, [sp, -32]!
	.cfi_adjust_cfa_offset 32
	str x30, [sp, 16]
	.cfi_offset x30, -16
	mov x3, x30
	bl before_\name
	mov x16, x1
	ldr x30, [sp, 16]
	ldp x1, x2, [sp], 32
	.cfi_adjust_cfa_offset -32
	.cfi_restore x30
	br x16
#endif
	.cfi_endproc
	.size \name, . - \name
.endm

/* The loader knows who asks by the return address. */
frameless dlopen
frameless dlmopen
frameless dlsym
frameless dlvsym

/* These copy their caller's registers and signal mask, and return twice. */
frameless __sigsetjmp
frameless getcontext
frameless swapcontext
frameless vfork

	.section .note.GNU-stack, "", %progbits
