/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * DCQCN (Zhu et al., SIGCOMM 2015). The receiver of a marked packet sends a CNP, and the receiver
 * of a CNP cuts its rate and then raises it by the clock. A queue pair is paced only from its first
 * CNP until it is back at the full rate. Its requests and its responses to READs share that rate.
 */
#include "stack/transport/congestion.h"

#include "stack/transport/emit.h"

#define CNP_INTERVAL_NS (50 * MICROSECOND)
/* Of both timers: the one that decays alpha, and the one that raises the rate. */
#define PERIOD_NS (55 * MICROSECOND)
#define GAIN (1.0F / 256)
#define FAST_RECOVERY_STAGES 5
/* Hyper increase also waits for this much to pass without a CNP, which a slow flow seldom sees. */
#define HYPER_AFTER_BYTES (4 << 20)

/* Rates are in bytes a nanosecond. An engine does not know its path's, and cannot exceed this. */
#define GIGABIT 0.125F
#define RATE_FULL (100 * GIGABIT)
#define RATE_MIN (0.1F * GIGABIT)
#define ADDITIVE_INCREASE (0.04F * GIGABIT)
#define HYPER_INCREASE (0.2F * GIGABIT)

/* Credit builds up for this long, so a sender whose thread sleeps between turns keeps its rate. */
#define BURST_NS (100 * MICROSECOND)

bool congestion_send_cnp(struct qp *qp, bool signature)
{
	const struct packet packet = {
		.opcode = OPCODE_CNP,
		.payload_length = CNP_RESERVED_LENGTH,
		.qpn = qp->attributes.dest_qp_num,
		.selective = signature,
	};
	struct emission emission;
	uint8_t *payload = emit_begin(&emission, qp, &qp->path, &packet);

	if (!payload)
		return false;
	packet_finish_cnp(payload);
	emit_end(&emission, qp);
	egress_touch(qp->transport, qp->egress);
	return true;
}

/* If the link is full, the next mark tries again. */
static void send_cnp(struct qp *qp)
{
	if (!congestion_send_cnp(qp, false))
		return;
	qp_count(qp, COUNTER_CNP_SENT);
	qp->dcqcn.next_cnp_ns = qp->transport->now_ns + CNP_INTERVAL_NS;
}

/* Slowing the sender of a bare acknowledgement would relieve nothing. */
void congestion_on_mark(struct qp *qp, const struct packet *packet)
{
	qp_count(qp, COUNTER_ECN_MARKED);
	if (qp->service != SERVICE_UD && qp->transport->now_ns >= qp->dcqcn.next_cnp_ns &&
	    (!(packet->traits & IS_RESPONSE) || packet->traits & HAS_PAYLOAD))
		send_cnp(qp);
}

/* No switch marks for a queue that is ours, and a card can send faster than a core receives. */
void congestion_on_backlog(struct qp *qp)
{
	enum ibv_qp_state state = qp->attributes.qp_state;

	if (state >= IBV_QPS_RTR && state != IBV_QPS_ERR &&
	    qp->transport->now_ns >= qp->dcqcn.next_cnp_ns)
		send_cnp(qp);
}

static void raise_rate(struct dcqcn *dcqcn)
{
	dcqcn->alpha *= 1 - GAIN;
	if (dcqcn->stage < FAST_RECOVERY_STAGES)
		dcqcn->stage++;
	else
		dcqcn->target +=
			dcqcn->calm_bytes < HYPER_AFTER_BYTES ? ADDITIVE_INCREASE : HYPER_INCREASE;
	dcqcn->calm_bytes += dcqcn->rate * PERIOD_NS;
	dcqcn->rate = (dcqcn->rate + dcqcn->target) / 2;
}

/* The timers are lazy: the periods that have passed are counted when the rate is next needed. */
static void catch_up(struct qp *qp)
{
	struct dcqcn *dcqcn = &qp->dcqcn;
	uint64_t now_ns = qp->transport->now_ns;
	int64_t earned = (int64_t)(dcqcn->rate * (float)(now_ns - dcqcn->credited_ns));

	if (earned > 0) {
		dcqcn->credit_bytes =
			MIN(dcqcn->credit_bytes + earned, (int64_t)(dcqcn->rate * BURST_NS));
		dcqcn->credited_ns = now_ns;
	}
	for (; qp->paced && dcqcn->period_end_ns <= now_ns; dcqcn->period_end_ns += PERIOD_NS) {
		raise_rate(dcqcn);
		qp->paced = dcqcn->rate < RATE_FULL;
	}
}

void congestion_on_cnp(struct qp *qp)
{
	struct dcqcn *dcqcn = &qp->dcqcn;
	uint64_t now_ns = qp->transport->now_ns;

	qp_count(qp, COUNTER_CNP_HANDLED);
	if (qp->paced)
		catch_up(qp);
	if (!qp->paced)
		*dcqcn = (struct dcqcn){.rate = RATE_FULL,
					.alpha = 1,
					.credited_ns = now_ns,
					.resume_ns = dcqcn->resume_ns,
					.next_cnp_ns = dcqcn->next_cnp_ns};
	qp->paced = true;
	dcqcn->target = dcqcn->rate;
	dcqcn->rate = MAX(dcqcn->rate * (1 - dcqcn->alpha / 2), RATE_MIN);
	dcqcn->alpha = dcqcn->alpha * (1 - GAIN) + GAIN;
	dcqcn->stage = 0;
	dcqcn->calm_bytes = 0;
	dcqcn->period_end_ns = now_ns + PERIOD_NS;
}

int32_t dcqcn_allowance(struct qp *qp, int32_t budget)
{
	struct dcqcn *dcqcn = &qp->dcqcn;

	catch_up(qp);
	if (!qp->paced)
		return budget;
	if (dcqcn->credit_bytes >= 0)
		return (int32_t)MIN(dcqcn->credit_bytes / qp->mtu + 1, budget);
	/* It looks again at the end of the period at the latest, since the rate rises then. */
	dcqcn->resume_ns = MIN(qp->transport->now_ns + 1 +
				       (uint64_t)((float)-dcqcn->credit_bytes / dcqcn->rate),
			       dcqcn->period_end_ns);
	qp_wake_by(qp, dcqcn->resume_ns);
	return 0;
}

bool congestion_on_timer(struct qp *qp)
{
	uint64_t resume_ns = qp->dcqcn.resume_ns;

	if (resume_ns > qp->transport->now_ns) {
		qp_wake_by(qp, resume_ns);
		return false;
	}
	qp->dcqcn.resume_ns = 0;
	return resume_ns;
}

void congestion_stop(struct qp *qp)
{
	qp->paced = false;
	qp->dcqcn = (struct dcqcn){0};
}
