/* SPDX-License-Identifier: BSD-3-Clause */
/* What librdmacm's manual promises of addresses, parameters and options. */
#include <arpa/inet.h>

#include "stack/uroce.h"
#include "test/abi/rdmacm/ends.h"

TestSuite(connection, .init = open_channels, .timeout = TEST_SECONDS);

static int set_byte(struct rdma_cm_id *id, int option, uint8_t value)
{
	return rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof(value));
}

static int set_flag(struct rdma_cm_id *id, int option)
{
	return rdma_set_option(id, RDMA_OPTION_ID, option, &(int){1}, sizeof(int));
}

static struct ibv_qp_attr attributes_for(struct rdma_cm_id *id, enum ibv_qp_state state)
{
	struct ibv_qp_attr attributes = {.qp_state = state};
	int mask;

	assert_done(rdma_init_qp_attr(id, &attributes, &mask));
	return attributes;
}

Test(connection, each_side_gets_the_others_parameters_and_addresses) {
	char data[200] = "hello";
	struct rdma_conn_param offer = {data, 57, 2, 3, 1, 5, 6, 1, 0x1001};
	const struct rdma_conn_param *got;

	start_listener(RDMA_PS_TCP);
	cr_assert_null(listener->verbs);
	resolve_client(RDMA_PS_TCP, port_of(listener));
	assert_done(set_byte(client, RDMA_OPTION_ID_ACK_TIMEOUT, 11));
	assert_fails(rdma_connect(client, &offer), EINVAL);
	offer.private_data_len = 56;
	assert_done(rdma_connect(client, &offer));

	got = &take_event(passive, RDMA_CM_EVENT_CONNECT_REQUEST)->param.conn;
	cr_assert(got->private_data_len == 56 && !strcmp(got->private_data, "hello"));
	cr_assert(got->responder_resources == 3 && got->initiator_depth == 2 && got->flow_control &&
		  got->retry_count == 5 && got->rnr_retry_count == 6 && got->srq);
	cr_assert_arr_eq(rdma_get_peer_addr(server), rdma_get_local_addr(client), 16);
	cr_assert_arr_eq(rdma_get_local_addr(server), rdma_get_peer_addr(client), 16);
	offer = (struct rdma_conn_param){data, 197, 3, 1, 0, 0, 4, 0, 0x1002};
	assert_fails(rdma_accept(server, &offer), EINVAL);
	offer.private_data_len = 196;
	assert_done(rdma_accept(server, &offer));
	cr_assert_eq(
		take_event(active, RDMA_CM_EVENT_CONNECT_RESPONSE)->param.conn.private_data_len,
		196);

	struct ibv_qp_attr sends = attributes_for(client, IBV_QPS_RTS);
	struct ibv_qp_attr receives = attributes_for(server, IBV_QPS_RTR);

	cr_assert(sends.sq_psn == receives.rq_psn && receives.dest_qp_num == 0x1001);
	cr_assert(sends.max_rd_atomic == 3 && receives.max_dest_rd_atomic == 3);
	cr_assert(sends.retry_cnt == 5 && sends.rnr_retry == 4 && sends.timeout == 11);
	sends = attributes_for(server, IBV_QPS_RTS);
	cr_assert(sends.retry_cnt == 5 && sends.rnr_retry == 6 && sends.timeout == 11);
}

Test(connection, ece_options_and_a_rejections_data_get_across) {
	struct ibv_ece ece = {.vendor_id = 0x15b3, .options = 0xabcdef01};
	const struct rdma_cm_event *event;

	start_listener(RDMA_PS_TCP);
	resolve_client(RDMA_PS_TCP, port_of(listener));
	assert_done(rdma_set_local_ece(client, &ece));
	assert_done(rdma_connect(client, &(struct rdma_conn_param){.qp_num = 1}));
	take_event(passive, RDMA_CM_EVENT_CONNECT_REQUEST);
	ece = (struct ibv_ece){0};
	assert_done(rdma_get_remote_ece(server, &ece));
	cr_assert(ece.vendor_id == 0x15b3 && ece.options == 0xabcdef01);
	assert_done(rdma_reject_ece(server, "no", 3));
	event = take_event(active, RDMA_CM_EVENT_REJECTED);
	cr_assert(event->status == 35 && !strcmp(event->param.conn.private_data, "no"));
}

Test(connection, notify_stands_in_for_the_rtu) {
	request();
	take_event(passive, RDMA_CM_EVENT_CONNECT_REQUEST);
	assert_done(rdma_accept(server, &(struct rdma_conn_param){.qp_num = 2}));
	assert_done(rdma_notify(server, IBV_EVENT_COMM_EST));
	take_event(passive, RDMA_CM_EVENT_ESTABLISHED);
	assert_fails(rdma_notify(server, IBV_EVENT_COMM_EST), EISCONN);
}

Test(connection, a_disconnect_reaches_both_sides_and_then_time_wait_ends) {
	establish();
	assert_done(rdma_disconnect(server));
	take_event(active, RDMA_CM_EVENT_DISCONNECTED);
	assert_done(rdma_disconnect(client));
	take_event(passive, RDMA_CM_EVENT_DISCONNECTED);
	take_event(passive, RDMA_CM_EVENT_TIMEWAIT_EXIT);
	take_event(active, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

Test(connection, calls_out_of_order_are_refused) {
	client = new_id(active, RDMA_PS_TCP);
	assert_done(rdma_bind_addr(client, loopback(0)));
	assert_fails(rdma_bind_addr(client, loopback(0)), EINVAL);
	assert_fails(rdma_resolve_route(client, 1), EINVAL);
	assert_fails(rdma_connect(client, &(struct rdma_conn_param){0}), EINVAL);
	assert_fails(rdma_disconnect(client), EINVAL);
	assert_fails(rdma_reject(client, NULL, 0), EINVAL);
	assert_fails(set_flag(client, RDMA_OPTION_ID_TOS), EINVAL);
	establish();
	assert_fails(rdma_listen(client, 1), EINVAL);
	assert_fails(rdma_accept(server, &(struct rdma_conn_param){0}), EINVAL);
}

Test(connection, ports_are_shared_as_the_options_allow) {
	struct sockaddr_in6 any = {.sin6_family = AF_INET6, .sin6_port = htobe16(7471)};
	struct sockaddr_in foreign = {.sin_family = AF_INET, .sin_addr = {inet_addr("192.0.2.9")}};

	server = new_id(passive, RDMA_PS_TCP);
	client = new_id(passive, RDMA_PS_TCP);
	listener = new_id(passive, RDMA_PS_TCP);
	assert_fails(rdma_bind_addr(server, (struct sockaddr *)&foreign), EADDRNOTAVAIL);
	assert_done(set_flag(server, RDMA_OPTION_ID_REUSEADDR));
	assert_done(set_flag(client, RDMA_OPTION_ID_REUSEADDR));
	assert_done(rdma_bind_addr(server, loopback(7471)));
	assert_done(rdma_bind_addr(client, loopback(7471)));
	assert_fails(rdma_listen(server, 1), EADDRINUSE);
	assert_done(rdma_destroy_id(client));
	assert_done(rdma_listen(server, 1));
	assert_fails(rdma_bind_addr(listener, (struct sockaddr *)&any), EADDRINUSE);
	assert_done(set_flag(listener, RDMA_OPTION_ID_AFONLY));
	assert_done(rdma_bind_addr(listener, (struct sockaddr *)&any));
	client = new_id(passive, RDMA_PS_UDP);
	assert_done(rdma_bind_addr(client, loopback(7471)));
}

Test(connection, the_public_header_listens_on_a_masked_range) {
	char data[92] = {[91] = 'z'};
	const struct rdma_conn_param *got;
	uint64_t service;

	listener = new_id(passive, RDMA_PS_TCP);
	assert_done(uroce_set_service(listener, 0x1000000000000abc, 0xff00000000000fff));
	assert_done(rdma_listen(listener, 0));
	server = new_id(passive, RDMA_PS_TCP);
	assert_done(uroce_set_service(server, 0x1000000000001abc, 0));
	assert_fails(rdma_listen(server, 0), EADDRINUSE);
	assert_done(rdma_destroy_id(server));

	resolve_client(RDMA_PS_TCP, 0);
	assert_done(uroce_set_service(client, 0x1012345678900abc, 0));
	assert_done(
		rdma_connect(client, &(struct rdma_conn_param){.private_data = data,
							       .private_data_len = sizeof(data)}));
	got = &take_event(passive, RDMA_CM_EVENT_CONNECT_REQUEST)->param.conn;
	cr_assert(got->private_data_len == sizeof(data) &&
		  !memcmp(got->private_data, data, sizeof(data)));
	assert_done(uroce_get_service(server, &service));
	cr_assert_eq(service, 0x1012345678900abc);
}

Test(connection, a_datagram_service_gives_its_queue_pair_or_is_unreachable) {
	const struct rdma_ud_param *got;

	start_listener(RDMA_PS_UDP);
	resolve_client(RDMA_PS_UDP, port_of(listener));
	assert_done(set_byte(client, RDMA_OPTION_ID_TOS, 106));
	assert_done(rdma_connect(client, NULL));
	take_event(passive, RDMA_CM_EVENT_CONNECT_REQUEST);
	assert_done(rdma_accept(server, &(struct rdma_conn_param){.qp_num = 77}));
	got = &take_event(active, RDMA_CM_EVENT_ESTABLISHED)->param.ud;
	cr_assert(got->qp_num == 77 && got->qkey == RDMA_UDP_QKEY && got->ah_attr.is_global &&
		  got->ah_attr.grh.traffic_class == 106);
	assert_done(rdma_destroy_id(client));
	resolve_client(RDMA_PS_UDP, 1);
	assert_done(rdma_connect(client, NULL));
	take_event(active, RDMA_CM_EVENT_UNREACHABLE);
}

Test(connection, a_group_that_is_left_takes_its_event_back) {
	struct sockaddr_in groups[] = {
		{.sin_family = AF_INET, .sin_addr = {inet_addr("239.1.1.1")}},
		{.sin_family = AF_INET, .sin_addr = {inet_addr("239.1.1.2")}}};
	const struct rdma_ud_param *got;

	client = new_id(active, RDMA_PS_UDP);
	assert_fails(rdma_join_multicast(client, (struct sockaddr *)&groups[0], NULL), EINVAL);
	assert_done(rdma_bind_addr(client, loopback(0)));
	assert_fails(rdma_join_multicast(client, loopback(0), NULL), EINVAL);
	for (int i = 0; i < 2; i++)
		assert_done(rdma_join_multicast(client, (struct sockaddr *)&groups[i], &groups[i]));
	assert_done(rdma_leave_multicast(client, (struct sockaddr *)&groups[0]));
	got = &take_event(active, RDMA_CM_EVENT_MULTICAST_JOIN)->param.ud;
	cr_assert(got->private_data == &groups[1] && got->qp_num == 0xffffff);
	cr_assert_arr_eq(got->ah_attr.grh.dgid.raw + 10, "\xff\xff\xef\1\1\2", 6);
	assert_done(rdma_leave_multicast(client, (struct sockaddr *)&groups[1]));
}
