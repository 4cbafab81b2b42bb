/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Whether to write bulk through the cache or around it. Between cores that share a cache, plain
 * stores are three times as fast as streaming ones; between chiplets or sockets they are half as
 * fast. The scheduler or a hypervisor may move either process, so the writer keeps timing both.
 */
#pragma once

#include "stack/base/compiler.h"

/* A shorter burst says too little, and its latency matters more. */
#define TIMED_BURST_BYTES (32U * 1024)
#define BURSTS_PER_TRIAL 64

/* Zeroed at first. */
struct store_choice {
	uint32_t ns_per_mib[2]; /* plain, and streaming */
	uint32_t bursts;
};

/* Preemption only ever adds time, so a cost falls faster than it rises. */
static inline void cost_learn(uint32_t *ns_per_mib, uint32_t bytes, uint64_t elapsed_ns)
{
	uint64_t sample = MIN((elapsed_ns << 20) / bytes, UINT32_MAX / 4);

	if (!*ns_per_mib)
		*ns_per_mib = sample;
	else if (sample < *ns_per_mib)
		*ns_per_mib = (*ns_per_mib + sample) / 2;
	else
		*ns_per_mib += (MIN(sample, 2 * (uint64_t)*ns_per_mib) - *ns_per_mib) / 8;
}

/* Takes the time of a burst, and returns whether the next should stream. */
static inline bool store_choice_update(struct store_choice *choice, bool streamed, uint32_t bytes,
				       uint64_t elapsed_ns)
{
	bool stream;

	cost_learn(&choice->ns_per_mib[streamed], bytes, elapsed_ns);
	/* Streaming also sends the reader to memory, so it must win clearly. */
	stream = choice->ns_per_mib[1] &&
		 choice->ns_per_mib[1] + choice->ns_per_mib[1] / 4 < choice->ns_per_mib[0];
	return ++choice->bursts % BURSTS_PER_TRIAL ? stream : !stream;
}
