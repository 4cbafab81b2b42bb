/* SPDX-License-Identifier: BSD-3-Clause */
/* Queue pairs of one process, made through the public verbs alone. A failure ends the test. */
#pragma once

#include <criterion/criterion.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

#include "test/lab/masks.h"

#define RIG_SUITE(name)                                                                            \
	TestSuite(name, .init = rig_open, .fini = rig_close, .timeout = TEST_SECONDS)

#define BUFFER_BYTES 65536
#define QKEY 0x1234
#define GRH_BYTES 40
#define ACCESS_ALL                                                                                 \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |               \
	 IBV_ACCESS_REMOTE_ATOMIC)

#define succeeds(call) rig_expect(call, 0, #call, __LINE__)
#define gives(call, expected) rig_expect(call, expected, #call, __LINE__)
#define refused(call, error) (errno = 0, rig_expect((call) ? -1 : errno, error, #call, __LINE__))
#define made(call) ((__typeof__(call))rig_made(call, #call))

extern struct ibv_context *context;
extern struct ibv_pd *pd;

/* One queue pair, with a buffer that allows everything. */
struct end {
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	uint8_t *buffer;
};

void rig_open(void);
/* Closing the device destroys whatever a test has left. */
void rig_close(void);
void rig_expect(long long given, long long expected, const char *call, int line);
void *rig_made(void *object, const char *call);

/* Fresh zeroed pages. */
uint8_t *map_bytes(size_t length);
void fill_pattern(uint8_t *bytes, size_t length, unsigned int seed);

/* What `wanted` leaves at zero gets a default: RC, 16 requests of 4 entries, a queue of its own. */
struct end end_create(struct ibv_qp_init_attr_ex wanted);
#define END(...) end_create((struct ibv_qp_init_attr_ex){__VA_ARGS__})

struct ibv_ah_attr own_address(void);
/* Attributes that take any type of queue pair to `state`; mask_to_reach() says which it needs. */
struct ibv_qp_attr rig_attributes(enum ibv_qp_state state, uint32_t peer_qpn);
void bring_up(struct ibv_qp *qp, uint32_t peer_qpn, enum ibv_qp_state last);
void join(const struct end *a, const struct end *b);
/* Two joined RC ends. */
void pair_create(struct end *a, struct end *b);
int move_to(struct ibv_qp *qp, enum ibv_qp_state state);
enum ibv_qp_state state_of(struct ibv_qp *qp);

struct ibv_sge sge_of(const struct end *end, size_t offset, uint32_t length);
int post(struct ibv_qp *qp, struct ibv_send_wr request);
/* These are signalled, and start at the start of the buffers. */
int post_send(const struct end *from, uint64_t wr_id, uint32_t length);
int post_receive(const struct end *to, uint64_t wr_id, uint32_t length);
int post_shared_receive(struct ibv_srq *srq, const struct end *to, uint64_t wr_id);
/* Posts a WRITE or READ, and returns the status of its completion. */
enum ibv_wc_status transfer(const struct end *from, enum ibv_wr_opcode opcode, uint32_t length,
			    uint64_t remote_address, uint32_t rkey);

struct ibv_wc next_completion(struct ibv_cq *cq);
struct ibv_wc next_success(struct ibv_cq *cq, enum ibv_wc_opcode opcode);
/* Polls for some milliseconds. */
void expect_no_completion(struct ibv_cq *cq);

bool readable(int fd, int timeout_ms);
/* Reads and acknowledges the next asynchronous event, which must be this one. */
void expect_event(enum ibv_event_type type, const void *element);
