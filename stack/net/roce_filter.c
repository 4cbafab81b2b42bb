/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/net/roce_filter.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <string.h>

#include "stack/base/link.h"
#include "stack/wire/headers.h"

/* These count from X, which is the length of the IP header. */
#define BTH_AT (ETH_HLEN + sizeof(struct udphdr))
#define MAD_AT (BTH_AT + sizeof(struct bth) + sizeof(struct deth))
#define ATTRIBUTE_AT (MAD_AT + 16)
#define RECEIVER_ID_AT (MAD_AT + 28)
/* From MRA to DREP, a message has its receiver's ID there. */
#define ATTRIBUTE_MRA 0x11
#define ATTRIBUTE_DREP 0x16

/* Leaves the block in A. The kernel has taken any VLAN tag aside by now. */
static const struct sock_filter find_block[] = {
	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_PKTTYPE),
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PACKET_OUTGOING, 14, 0),
	BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 12), /* EtherType */
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_IPV6, 0, 3),
	BPF_STMT(BPF_LDX | BPF_W | BPF_IMM, 40),
	BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ETH_HLEN + 6), /* next header */
	BPF_STMT(BPF_JMP | BPF_JA, 6),
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_IP, 0, 8),
	BPF_STMT(BPF_LD | BPF_H | BPF_ABS, ETH_HLEN + 6), /* fragment offset */
	BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0x1fff),
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 5),
	BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, ETH_HLEN),	  /* header length */
	BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ETH_HLEN + 9), /* protocol */
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IPPROTO_UDP, 0, 2),
	BPF_STMT(BPF_LD | BPF_H | BPF_IND, ETH_HLEN + 2), /* destination port */
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ROCE_UDP_PORT, 1, 0),
	BPF_STMT(BPF_RET | BPF_K, 0),

	BPF_STMT(BPF_LD | BPF_W | BPF_LEN, 0),
	BPF_STMT(BPF_ALU | BPF_SUB | BPF_X, 0),
	BPF_STMT(BPF_ST, 0),
	BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, BTH_AT + sizeof(struct bth), 0, 13),
	BPF_STMT(BPF_LD | BPF_W | BPF_IND, BTH_AT + offsetof(struct bth, qpn)),
	BPF_STMT(BPF_ALU | BPF_AND | BPF_K, QPN_MASK),
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, QPN_GSI, 2, 0),
	BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, 12),
	BPF_STMT(BPF_JMP | BPF_JA, 9),

	BPF_STMT(BPF_LD | BPF_MEM, 0),
	BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, MAD_AT + MAD_LENGTH, 0, 6),
	BPF_STMT(BPF_LD | BPF_H | BPF_IND, ATTRIBUTE_AT),
	BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, ATTRIBUTE_MRA, 0, 4),
	BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, ATTRIBUTE_DREP, 3, 0),
	BPF_STMT(BPF_LD | BPF_W | BPF_IND, RECEIVER_ID_AT),
	BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, 20),
	BPF_STMT(BPF_JMP | BPF_JA, 1),
	BPF_STMT(BPF_LD | BPF_IMM, 0),
};

/* Each run of blocks that share a verdict takes two instructions, in rising order. */
int roce_filter_attach(int fd, const struct block_set *blocks)
{
	struct sock_filter *code = malloc(sizeof(find_block) + sizeof(*code) * 2 * BLOCK_SET_SIZE);
	struct sock_fprog program = {ARRAY_SIZE(find_block), code};
	int error;

	if (!code)
		return -ENOMEM;
	memcpy(code, find_block, sizeof(find_block));
	for (uint32_t end = 1; end <= BLOCK_SET_SIZE; end++) {
		bool taken = block_set_has(blocks, end - 1);

		if (end < BLOCK_SET_SIZE && block_set_has(blocks, end) == taken)
			continue;
		if (end < BLOCK_SET_SIZE)
			code[program.len++] =
				(struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, end, 1, 0);
		code[program.len++] =
			(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, taken ? FRAME_MAX : 0);
	}
	error = setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)) ? -errno
											: 0;
	free(code);
	return error;
}
