/* SPDX-License-Identifier: BSD-3-Clause */
/* The kernel's choice among real sockets, over the loopback of a namespace of the test's own. */
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "drivers/udp/udp.h"
#include "stack/cm/message.h"
#include "stack/wire/packet.h"
#include "test/host/isolation.h"

#define SOCKETS 4
#define WAIT_MS 10000
#define BLOCK(place) (0x100U + (place))

static struct udp_receiver *receivers[SOCKETS];
static struct udp_steering steering;
static int sender;

static struct link_rx *link_at(unsigned int place)
{
	return udp_receiver_link(receivers[place]);
}

static void set_up(void)
{
	struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};

	isolate();
	sender = socket(AF_INET, SOCK_DGRAM, 0);
	cr_assert(!ioctl(sender, SIOCSIFFLAGS, &loopback));
	for (unsigned int place = 0; place < SOCKETS; place++) {
		cr_assert(!udp_receiver_open(&(struct udp_options){.buffer_bytes = 1 << 18},
					     &receivers[place]));
		steering.routes[steering.route_count++] = (struct udp_route){BLOCK(place), place};
	}
	cr_assert(!udp_steer(receivers[0], &steering));
}

TestSuite(steering, .init = set_up);

/* Returns the place of the socket that gets it, when it is sent to 127.0.0.`host`. */
static unsigned int deliver(const struct packet *packet, const void *mad, uint8_t host)
{
	struct sockaddr_in to = {.sin_family = AF_INET,
				 .sin_port = htobe16(ROCE_UDP_PORT),
				 .sin_addr.s_addr = htobe32(INADDR_LOOPBACK - 1 + host)};
	struct pollfd sockets[SOCKETS];
	uint8_t datagram[FRAME_MAX] = {0};
	unsigned int place = 0;

	memcpy(packet_build(packet, datagram), mad, packet->payload_length);
	sendto(sender, datagram, packet_length(packet) + ICRC_LENGTH, 0, (struct sockaddr *)&to,
	       sizeof(to));
	for (unsigned int i = 0; i < SOCKETS; i++)
		sockets[i] = (struct pollfd){.fd = link_at(i)->wake_fd, .events = POLLIN};
	cr_assert_eq(poll(sockets, SOCKETS, WAIT_MS), 1);
	while (!sockets[place].revents)
		place++;
	recv(sockets[place].fd, NULL, 0, 0);
	return place;
}

static unsigned int deliver_to_qpn(uint32_t qpn)
{
	return deliver(&(struct packet){.opcode = OP_SEND_ONLY, .qpn = qpn}, "", 1);
}

static unsigned int deliver_message(struct cm_message message, uint8_t host)
{
	uint8_t mad[MAD_LENGTH];

	message.type = IBV_QPT_RC;
	message_build(&message, mad);
	return deliver(&(struct packet){.opcode = SERVICE_UD | OP_SEND_ONLY,
					.qpn = QPN_GSI,
					.payload_length = MAD_LENGTH},
		       mad, host);
}

/* A bit for each place that gets one of many such requests. */
static unsigned int places_asked(uint64_t service, uint8_t host)
{
	unsigned int places = 0;

	for (int i = 0; i < 200; i++)
		places |= 1U << deliver_message(
				  (struct cm_message){.kind = i % 2 ? CM_REQ : CM_SIDR_REQ,
						      .service = service},
				  host);
	return places;
}

static void add_listener(uint64_t service, uint64_t mask, uint32_t address, uint32_t place)
{
	steering.listeners[steering.listener_count++] =
		(struct udp_listener){service, mask, address, place};
}

Test(steering, packets_and_answers_go_to_the_owner_of_their_block) {
	static const enum cm_kind kinds[] = {CM_MRA,  CM_REJ,  CM_REP,	   CM_RTU,
					     CM_DREQ, CM_DREP, CM_SIDR_REP};

	for (unsigned int place = 0; place < SOCKETS; place++) {
		cr_assert_eq(deliver_to_qpn(BLOCK(place) << 12 | 0xabc), place);
		for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
			struct cm_message message = {.kind = kinds[i],
						     .sender_id = BLOCK(place ^ 1) << 20,
						     .receiver_id = BLOCK(place) << 20 | 0xfffff};

			cr_assert_eq(deliver_message(message, 1), place);
		}
	}
}

Test(steering, requests_go_to_their_listener_or_else_to_each_in_turn) {
	add_listener(0x1060050, UINT64_MAX, INADDR_LOOPBACK + 1, 1);
	add_listener(0x1060050, UINT64_MAX, INADDR_LOOPBACK + 2, 2);
	add_listener(0xb0e0, 0xffffffffffff0000, 0, 3);
	add_listener(UINT64_C(7) << 32, UINT64_MAX, 0, 0);
	add_listener(UINT64_C(7) << 32, UINT64_MAX, 0, 2);
	cr_assert(!udp_steer(receivers[3], &steering));
	cr_assert_eq(places_asked(0x1060050, 2), 1U << 1);
	cr_assert_eq(places_asked(0x1060050, 3), 1U << 2);
	cr_assert_eq(places_asked(0x1234, 1), 1U << 3);
	cr_assert_eq(places_asked(UINT64_C(7) << 32, 1), 1U << 0 | 1U << 2);
	cr_assert_eq(places_asked(0x1060050, 4), (1U << SOCKETS) - 1);
}

Test(steering, what_nobody_owns_goes_to_those_who_take_strays) {
	steering.routes[steering.route_count++] = (struct udp_route){0, 1};
	steering.routes[steering.route_count++] = (struct udp_route){0, 2};
	cr_assert(!udp_steer(receivers[0], &steering));
	cr_assert_eq(1U << deliver_to_qpn(0x500000) | 1U << deliver_to_qpn(0x501000), 6);
	cr_assert_eq(places_asked(0x1060050, 1), 6);
}

Test(steering, a_full_table_is_cut_to_fit) {
	while (steering.route_count < UDP_ROUTES_MAX) {
		steering.routes[steering.route_count] =
			(struct udp_route){BLOCK(steering.route_count), 1};
		steering.route_count++;
	}
	while (steering.listener_count < UDP_LISTENERS_MAX)
		add_listener(0x10000, 0x0fffffff0fffffff, INADDR_LOOPBACK, 2);
	cr_assert(!udp_steer(receivers[0], &steering));
	cr_assert_eq(deliver_to_qpn(BLOCK(3) << 12), 3);
}

static void hear_probes(unsigned int place)
{
	struct frame frame;

	cr_assert_eq(poll(&(struct pollfd){link_at(place)->wake_fd, POLLIN, 0}, 1, WAIT_MS), 1);
	while (udp_has_unread(receivers[place]))
		cr_assert_eq(link_at(place)->ops->receive(link_at(place), &frame, 1), 0);
}

Test(steering, the_last_socket_finds_that_it_has_taken_a_closed_ones_place) {
	cr_assert(!udp_seek_place(receivers[3], 2 * SOCKETS));
	cr_assert(!udp_test_steering(receivers[3], BLOCK(3) << 12));
	for (unsigned int place = 0; place < SOCKETS; place++)
		hear_probes(place);
	cr_assert_eq(udp_found_place(receivers[3]), 3);
	cr_assert_eq(udp_found_place(receivers[0]), UDP_NO_PLACE, "it has sent no probes");
	cr_assert(udp_steering_passed(receivers[3]));

	link_at(1)->ops->close(link_at(1));
	cr_assert(!udp_seek_place(receivers[3], 3));
	hear_probes(3);
	cr_assert_eq(udp_found_place(receivers[3]), 1);
}

/* The kernel then picks by a hash, which leaves out the destination for a socket on any address. */
Test(steering, no_socket_keeps_passing_its_test_while_it_is_steered_nowhere) {
	for (unsigned int place = 0; place < SOCKETS; place++) {
		struct link_rx *link = link_at(place);
		unsigned int passes = 0;
		struct frame frame;

		for (int round = 0; round < 16; round++) {
			cr_assert(!udp_test_steering(receivers[place], BLOCK(SOCKETS) << 12));
			while (udp_has_unread(receivers[place]))
				cr_assert_eq(link->ops->receive(link, &frame, 1), 0);
			passes += udp_steering_passed(receivers[place]);
		}
		cr_assert_lt(passes, 16, "at place %u", place);
	}
}
