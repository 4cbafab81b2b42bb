/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/call_sites.h"

#include <string.h>
#include <sys/syscall.h>

#include "stack/base/compiler.h"

/* How far before a system call its number is loaded, at most; and if that is outside a loop. */
#define REACH_BYTES 32
#define LONG_REACH_BYTES 512

static bool is_an_ending(uint32_t number)
{
	return number == SYS_exit_group || number == SYS_execve || number == SYS_execveat;
}

static bool is_a_read(uint32_t number)
{
	return number == SYS_read || number == SYS_readv || number == SYS_preadv2 ||
	       number == SYS_recvfrom || number == SYS_recvmsg || number == SYS_recvmmsg ||
	       number == SYS_splice;
}

static bool is_a_signal_change(uint32_t number)
{
	return number == SYS_rt_sigaction || number == SYS_rt_sigprocmask;
}

static bool is_an_unmapping(uint32_t number)
{
	return number == SYS_munmap || number == SYS_mremap || number == SYS_shmdt;
}

static bool is_a_mapping(uint32_t number)
{
	return number == SYS_mmap || number == SYS_mremap || number == SYS_shmat;
}

struct sought_calls {
	bool (*has)(uint32_t number);
	bool has_fourth_argument; /* which tells a call with no number from bytes that look like one
				   */
};

static uint32_t word_at(const uint8_t *code)
{
	uint32_t word;

	memcpy(&word, code, sizeof(word));
	return word;
}

#if defined(__x86_64__)
static const uint8_t system_call[] = {0x0f, 0x05};
#define LOAD_BYTES 6
#define INSTRUCTION_MAX 12
#define NUMBERS_MAX 512

enum {
	RAX = 0,
	RDI = 7,
	R10 = 10,
	NUMBER = 16,
	ELSEWHERE,
};

struct instruction {
	unsigned int length; /* 0 for one that compilers do not use to fill registers */
	unsigned int to;
	unsigned int from;
	uint32_t number;
};

/* MOV of an immediate to a register has two encodings. */
static bool loads_an_ending(const uint8_t *code)
{
	return ((code[1] & 0xf8) == 0xb8 || (code[0] == 0xc7 && (code[1] & 0xf8) == 0xc0)) &&
	       is_an_ending(word_at(code + 2));
}

static bool is_rex(uint8_t byte)
{
	return (byte & 0xf0) == 0x40;
}

/* The bytes from a ModR/M byte to the end of the address that it gives. */
static unsigned int address_length(const uint8_t *code)
{
	unsigned int mode = code[0] >> 6;
	bool indexed = mode != 3 && (code[0] & 7) == 4;

	return 1 + indexed + (mode == 1) + 4 * (mode == 2 || (!mode && (code[indexed] & 7) == 5));
}

static struct instruction decode(const uint8_t *code)
{
	unsigned int rex = is_rex(code[0]) ? code[0] : 0;
	const uint8_t *at = code + !!rex;
	unsigned int length = !!rex + 1 + address_length(at + 1);
	unsigned int named = (at[1] >> 3 & 7) | (rex & 4) << 1;
	unsigned int addressed = at[1] >= 0xc0 ? (at[1] & 7) | (rex & 1) << 3 : ELSEWHERE;

	switch (at[0]) {
	case 0xb8 ... 0xbf: /* MOV of an immediate */
		return (struct instruction){!!rex + (rex & 8 ? 9 : 5), (at[0] & 7) | (rex & 1) << 3,
					    NUMBER, word_at(at + 1)};
	case 0xc7:
		return (struct instruction){length + 4, addressed, NUMBER, word_at(at + 2)};
	case 0x31: /* XOR */
	case 0x33:
		return (struct instruction){length, named == addressed ? named : ELSEWHERE, NUMBER,
					    0};
	case 0x89: /* MOV from a register */
		return (struct instruction){length, addressed, named, 0};
	case 0x63: /* MOVSXD, MOV to a register, and LEA */
	case 0x8b:
	case 0x8d:
		return (struct instruction){length, named, addressed, 0};
	case 0x01: /* ADD and SUB */
	case 0x29:
	case 0x83:
		return (struct instruction){length + (at[0] == 0x83), ELSEWHERE, ELSEWHERE, 0};
	case 0x50 ... 0x57: /* PUSH */
		return (struct instruction){!!rex + 1, ELSEWHERE, ELSEWHERE, 0};
	default:
		return (struct instruction){0, ELSEWHERE, ELSEWHERE, 0};
	}
}

/* What follows a prefix is no instruction of its own. */
static bool fills(const uint8_t *code, unsigned int target)
{
	return decode(code).to == target && (is_rex(code[0]) || !is_rex(code[-1]));
}

static bool leads_to(const uint8_t *code, const uint8_t *call, unsigned int kept)
{
	for (code += decode(code).length; code < call; code += decode(code).length)
		if (!decode(code).length || decode(code).to == kept)
			return false;
	return code == call;
}

static bool is_given_fourth_argument(const uint8_t *call)
{
	for (const uint8_t *at = call - 2 * REACH_BYTES; at < call; at++)
		if (fills(at, R10) && leads_to(at, call, R10))
			return true;
	return false;
}

/* A loop keeps the number in another register. The first argument's is a caller's to choose. */
static bool may_load(struct sought_calls sought, const uint8_t *start, const uint8_t *code,
		     const uint8_t *call)
{
	struct instruction load = decode(code);
	unsigned int source = load.from;

	if (source == NUMBER)
		return sought.has(load.number);
	for (const uint8_t *at = code - 1; source != RDI && source != ELSEWHERE && at > start;
	     at--) {
		if (!fills(at, source) || (load = decode(at)).from != NUMBER ||
		    load.number >= NUMBERS_MAX)
			continue;
		/* Registers are cleared all the time, so a zero counts only on the way to the call.
		 */
		if (load.number || leads_to(at, code, source))
			return sought.has(load.number);
	}
	return !sought.has_fourth_argument || is_given_fourth_argument(call);
}

/*
 * Those two bytes are common inside other instructions, and so is a number as small as read()'s.
 * So whole instructions must lead from the loading of RAX to just the call.
 */
static bool call_may_be(struct sought_calls sought, const uint8_t *start, const uint8_t *call)
{
	uint8_t code[1 + LONG_REACH_BYTES + INSTRUCTION_MAX] = {0};
	const uint8_t *end = code + 1 + LONG_REACH_BYTES;
	size_t length = MIN(LONG_REACH_BYTES, call - start);

	memcpy(code + 1 + LONG_REACH_BYTES - length, call - length, length);
	for (const uint8_t *at = end - 2 * REACH_BYTES; at < end; at++)
		if (fills(at, RAX) && leads_to(at, end, RAX) && may_load(sought, code, at, end))
			return true;
	return false;
}
#else
static const uint8_t system_call[] = {0x01, 0x00, 0x00, 0xd4};
#define LOAD_BYTES 4
#define NUMBER_REGISTER 8

/* MOVZ, of either width. */
static bool is_a_load(const uint8_t *code)
{
	return (word_at(code) & 0x7fe00000) == 0x52800000;
}

static uint32_t number_loaded(const uint8_t *code)
{
	return word_at(code) >> 5 & 0xffff;
}

static bool loads_an_ending(const uint8_t *code)
{
	return is_a_load(code) && is_an_ending(number_loaded(code));
}

static bool call_may_be(struct sought_calls sought, const uint8_t *start, const uint8_t *call)
{
	const uint8_t *first = call - MIN(LONG_REACH_BYTES, call - start);

	if ((call - start) % LOAD_BYTES)
		return false;
	for (const uint8_t *at = call; at > first;) {
		at -= LOAD_BYTES;
		if ((word_at(at) & 0x1f) == NUMBER_REGISTER)
			return !is_a_load(at) || sought.has(number_loaded(at));
	}
	return true;
}
#endif

/* memmem() is slow with so short a pattern, so it starts at the first block that may have it. */
static const uint8_t *next_call(const uint8_t *from, const uint8_t *end)
{
	const size_t last = sizeof(system_call) - 1;
	uint8_t firsts __attribute__((vector_size(16)));
	typeof(firsts) lasts;
	uint64_t found[2];

	for (; (size_t)(end - from) >= last + sizeof(firsts); from += sizeof(firsts)) {
		memcpy(&firsts, from, sizeof(firsts));
		memcpy(&lasts, from + last, sizeof(lasts));
		firsts =
			(typeof(firsts))((firsts == system_call[0]) & (lasts == system_call[last]));
		memcpy(found, &firsts, sizeof(found));
		if (found[0] | found[1])
			break;
	}
	return memmem(from, end - from, system_call, sizeof(system_call));
}

bool code_ends_process(const uint8_t *start, const uint8_t *end)
{
	for (const uint8_t *call = start; (call = next_call(call, end)); call++)
		for (ptrdiff_t back = LOAD_BYTES; back <= MIN(REACH_BYTES, call - start); back++)
			if (loads_an_ending(call - back))
				return true;
	return false;
}

static bool code_may_make(struct sought_calls sought, const uint8_t *start, const uint8_t *end)
{
	for (const uint8_t *call = start; (call = next_call(call, end)); call++)
		if (call_may_be(sought, start, call))
			return true;
	return false;
}

bool code_may_read(const uint8_t *start, const uint8_t *end)
{
	return code_may_make((struct sought_calls){is_a_read, false}, start, end);
}

static bool code_makes(bool (*is_sought)(uint32_t number), const uint8_t *start, const uint8_t *end)
{
	return code_may_make((struct sought_calls){is_sought, true}, start, end);
}

bool code_changes_signals(const uint8_t *start, const uint8_t *end)
{
	return code_makes(is_a_signal_change, start, end);
}

bool code_remaps(const uint8_t *start, const uint8_t *end)
{
	return code_makes(is_an_unmapping, start, end) && code_makes(is_a_mapping, start, end);
}
