/* SPDX-License-Identifier: BSD-3-Clause */
/* Between the manager's structures and the kernel's. */
#include <string.h>

#include "stack/abi/rdmacm/device.h"
#include "stack/net/port.h"

#define SELECT_EXACTLY 2

/* Private data that is too long is cut only to a length that is still refused. */
struct cm_parameters parameters_from_library(const struct rdma_ucm_conn_param *given,
					     const struct rdma_ucm_ece *ece)
{
	struct cm_parameters parameters = {
		.qpn = given->qp_num,
		.qkey = given->qkey,
		.responder_resources = given->responder_resources,
		.initiator_depth = given->initiator_depth,
		.retry_count = given->retry_count,
		.rnr_retry_count = given->rnr_retry_count,
		.flow_control = given->flow_control,
		.srq = given->srq,
		.ece_vendor = ece->vendor_id,
		.ece_options = ece->attr_mod,
		.private_length = MIN(given->private_data_len, CM_PRIVATE_MAX),
	};

	memcpy(parameters.private_data, given->private_data, parameters.private_length);
	return parameters;
}

void parameters_to_library(const struct cm_parameters *parameters, bool datagram,
			   struct rdma_ucm_event_resp *body)
{
	body->ece = (struct rdma_ucm_ece){parameters->ece_vendor, parameters->ece_options};
	if (datagram)
		body->param.ud = (struct rdma_ucm_ud_param){
			.qp_num = parameters->qpn,
			.qkey = parameters->qkey,
			.private_data_len = parameters->private_length,
		};
	else
		body->param.conn = (struct rdma_ucm_conn_param){
			.qp_num = parameters->qpn,
			.private_data_len = parameters->private_length,
			.srq = parameters->srq,
			.responder_resources = parameters->responder_resources,
			.initiator_depth = parameters->initiator_depth,
			.flow_control = parameters->flow_control,
			.retry_count = parameters->retry_count,
			.rnr_retry_count = parameters->rnr_retry_count,
		};
	memcpy(datagram ? body->param.ud.private_data : body->param.conn.private_data,
	       parameters->private_data, parameters->private_length);
}

struct ib_uverbs_ah_attr path_to_library(const struct ibv_ah_attr *path)
{
	struct ib_uverbs_ah_attr result = {.grh = {.flow_label = path->grh.flow_label,
						   .sgid_index = path->grh.sgid_index,
						   .hop_limit = path->grh.hop_limit,
						   .traffic_class = path->grh.traffic_class},
					   .sl = path->sl,
					   .is_global = path->is_global,
					   .port_num = path->port_num};

	memcpy(result.grh.dgid, &path->grh.dgid, sizeof(result.grh.dgid));
	return result;
}

struct ib_uverbs_qp_attr qp_attributes_to_library(const struct ibv_qp_attr *attributes, int mask)
{
	return (struct ib_uverbs_qp_attr){
		.qp_attr_mask = (uint32_t)mask,
		.qp_state = attributes->qp_state,
		.path_mtu = attributes->path_mtu,
		.qkey = attributes->qkey,
		.rq_psn = attributes->rq_psn,
		.sq_psn = attributes->sq_psn,
		.dest_qp_num = attributes->dest_qp_num,
		.qp_access_flags = attributes->qp_access_flags,
		.ah_attr = path_to_library(&attributes->ah_attr),
		.max_rd_atomic = attributes->max_rd_atomic,
		.max_dest_rd_atomic = attributes->max_dest_rd_atomic,
		.port_num = attributes->port_num,
		.timeout = attributes->timeout,
		.retry_cnt = attributes->retry_cnt,
		.rnr_retry = attributes->rnr_retry,
	};
}

struct rdma_ucm_query_route_resp route_to_library(const struct cm_description *description,
						  bool has_route)
{
	const struct ibv_global_route *grh = &description->path.grh;
	struct rdma_ucm_query_route_resp route = {.src_addr = description->local.ipv6,
						  .dst_addr = description->remote.ipv6};

	if (!description->on_adapter)
		return route;
	route.node_guid = port_guid();
	route.port_num = 1;
	route.num_paths = has_route;
	route.ib_route[0] = (struct ib_user_path_rec){
		.flow_label = htobe32(grh->flow_label),
		.reversible = 1,
		.mtu = description->mtu,
		.pkey = htobe16(PKEY_DEFAULT),
		.hop_limit = grh->hop_limit,
		.traffic_class = grh->traffic_class,
		.numb_path = 1,
		.sl = description->path.sl,
		.mtu_selector = SELECT_EXACTLY,
		.packet_life_time_selector = SELECT_EXACTLY,
		.packet_life_time = description->packet_life,
	};
	memcpy(route.ib_route[0].sgid, &description->source, sizeof(union ibv_gid));
	memcpy(route.ib_route[0].dgid, &grh->dgid, sizeof(union ibv_gid));
	return route;
}
