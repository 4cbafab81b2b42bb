/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Deciding whether this process opens the UDP link, holds a DPDK port or borrows from a holder: at
 * the start, and when a holder ends.
 */
#include "stack/uplink/uplink.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/fork.h"
#include "stack/base/log.h"
#include "stack/base/random.h"
#include "stack/base/reactor.h"
#include "stack/host/directory.h"
#include "stack/net/arp.h"
#include "stack/transport/limits.h"
#include "stack/uplink/borrower.h"
#include "stack/uplink/capability.h"
#include "stack/uplink/direct.h"
#include "stack/uplink/door.h"
#include "stack/uplink/dpdk.h"
#include "stack/uplink/holder.h"
#include "stack/uplink/numbering.h"
#include "stack/uplink/pci.h"
#include "stack/uplink/sink.h"
#include "stack/uplink/steering.h"
#include "stack/uplink/udp_port.h"

/* A holder answers once its port is open, which for a NIC includes waiting for the link. */
#define WELCOME_WAIT_MS 30000
#define JOIN_ATTEMPTS 20
/* What DPDK and a driver open. */
#define PORT_DESCRIPTORS 20
/* A new holder that comes within this time spares the application a port event. */
#define GRACE_NS SECOND
/* The next holder is looked for after a sixteenth of the time since the last, within these. */
#define SEEK_NS (5 * MILLISECOND)
#define SEEK_SELDOM_NS (200 * MILLISECOND)
#define SEEK_FRACTION 16
/* How long a successor that was promised is given, before a guest takes the port itself. */
#define SUCCESSOR_WAIT_NS (2 * SECOND)
/* Starting DPDK holds up the control thread, which a new holder needs at first. */
#define PREPARE_AFTER_NS (1500 * MILLISECOND)

static void hear_holder(struct watch *watch);
static void seek_holder(struct task *task);
static void give_up(struct task *task);
static void prepare_to_inherit(struct task *task);

static struct plan plan;
static struct port_name name;
static struct engine *engine_list[LIMIT_ENGINES];
static struct engines engines = {.each = engine_list};
static bool serving;
static struct access served_to;
static bool following;
static int open_failure; /* a port is opened at most once */

/* Guards `borrower.fd` and `farewells` against the calls that come from any thread. */
static pthread_mutex_t loan_lock = PTHREAD_MUTEX_INITIALIZER;
static struct borrower borrower = {.fd = -1};
static int farewells = -1;
static bool borrowing;
static bool lent_by_stranger; /* the last holder was another user's `uroce serve` */
static struct attachment attachment;
static struct watch holder_watch = {.ready = hear_holder};
static struct task seeking = {.run = seek_holder};
static struct task giving_up = {.run = give_up};
static struct task preparing = {.run = prepare_to_inherit};
static uint64_t lost_ns; /* when the last holder went */
static uint64_t inherit_from_ns;

static void solicit(const struct hop *hop)
{
	if (holder_is_open() || udp_port_is_open() || direct_is_joined()) {
		arp_solicit(hop);
		return;
	}
	pthread_mutex_lock(&loan_lock);
	host_send(borrower.fd, hop, sizeof(*hop), -1);
	pthread_mutex_unlock(&loan_lock);
}

/* With -1, it gives a new holder those that it has. */
void uplink_give_farewells(int fd)
{
	door_give_farewells(fd);
	pthread_mutex_lock(&loan_lock);
	farewells = MAX(farewells, fd);
	if (farewells >= 0)
		host_send(borrower.fd, "", sizeof(""), farewells);
	pthread_mutex_unlock(&loan_lock);
}

bool uplink_is_borrowed(void)
{
	struct port_info port;

	port_query(&port);
	return port.has_uplink && !holder_is_open() && !udp_port_is_open();
}

static bool number(const struct survey *survey, const struct attachment *to, bool insist,
		   struct gid_entry table[GID_TABLE_LENGTH])
{
	return numbering_place(survey, to->ifindex, engine_home_qpn(engines.each[0]), insist,
			       table);
}

static void surveyed(const struct survey *survey)
{
	holder_surveyed(survey);
	udp_port_surveyed(survey);
	direct_surveyed(survey);
}

static int attach(void)
{
	static const struct follower follower = {solicit, surveyed, number};
	int error;

	if (following) {
		reactor_cancel(&giving_up);
		follow_attachment(&attachment);
		return 0;
	}
	/*
	 * The holder steers by its own directory, even for a child that is another user by now.
	 * Connected queue pairs work without one, and it has said why it failed.
	 */
	directory_open(borrowing ? borrower.holder.uid : geteuid());
	port_guid(); /* while /proc is in reach */
	error = follow_start(&attachment, &follower);
	following = !error;
	if (error)
		log_error("cannot read this host's addresses (%s): allow NETLINK_ROUTE sockets, or "
			  "raise `ulimit -n`",
			  strerror(-error));
	return error;
}

static bool is_privileged(void)
{
	return capability_is_held(CAP_NET_ADMIN) &&
	       (plan.choice != PORT_SHARED || capability_is_held(CAP_NET_RAW));
}

static bool can_hold(void)
{
	return plan.choice != PORT_NONE && !open_failure &&
	       (plan.udp || (dpdk_can_start() && is_privileged()));
}

/* Starting DPDK takes as long as a peer's retries last, so an heir does it beforehand. */
static void prepare_to_inherit(struct task *task UNUSED)
{
	if (!(borrower.welcome.served & SERVED_WITH_SUCCESSOR) && plan.choice == PORT_SHARED &&
	    !plan.udp && can_hold())
		dpdk_prepare(&plan);
}

static pid_t holder_of(struct port_name port, uid_t *user)
{
	struct ucred holder = {0};
	int fd = host_connect(port.text, &holder);

	descriptor_close(fd);
	*user = holder.uid;
	return fd < 0 ? -1 : holder.pid;
}

static int open_dpdk(int listener, int served_listener)
{
	int error = plan.choice == PORT_PCI ? pci_check(&plan, serving) : 0;

	if (plan.choice == PORT_SHARED || plan.isolated)
		sink_open();
	if (!error)
		error = holder_open(&plan, engines.count, &attachment);
	if (!error && plan.choice == PORT_SHARED && !serving && !directory_open(geteuid()))
		holder_invite(&plan, &engines);
	if (!error)
		error = attach();
	return error
		       ?: holder_run(&engines, listener, served_listener,
				     serving ? &served_to : NULL);
}

static bool udp_link_is_ours(void)
{
	return !directory_open(geteuid()) && steering_has_sockets(plan.iface.ifindex);
}

static bool udp_link_is_a_strangers(void)
{
	uid_t user;

	return holder_of(door_name_of(plan.iface.ifindex), &user) >= 0 && user != geteuid();
}

/*
 * These three give -EADDRINUSE, with nothing said, when the port is another process's. Any other
 * failure to open it is final, unless the plan has changed to raw frames.
 */
static int open_udp(int listener, int served_listener)
{
	int error = udp_port_open(&plan, &engines, &attachment);

	if (error == -EADDRINUSE && udp_link_is_a_strangers())
		return error;
	if (error) {
		udp_port_explain(&plan);
	} else {
		direct_leave();
		error = attach()
				?: udp_port_run(listener, served_listener,
						serving ? &served_to : NULL);
	}
	if (error && !udp_port_is_open() && plan.may_be_raw && dpdk_can_start())
		plan.udp = false;
	else
		open_failure = error;
	return error == -EADDRINUSE ? -EBUSY : error;
}

static int hold(void)
{
	int listener = host_listen(name.text);
	int served_listener = serving && listener >= 0 ? host_listen(SERVED_NAME) : -1;
	int error = 0;

	if (listener < 0)
		return listener;
	if (serving && served_listener < 0) {
		log_error("a port is served in this network namespace already: stop that `uroce "
			  "serve`, or use another namespace");
		error = open_failure = -EBUSY;
	} else if (plan.udp) {
		error = open_udp(listener, served_listener);
	}
	if (!plan.udp && !open_failure)
		error = open_failure = open_dpdk(listener, served_listener);
	if (error) {
		descriptor_close(listener);
		descriptor_close(served_listener);
	}
	return error;
}

/*
 * The first to open an interface chooses its driver. On the UDP link only `uroce serve` takes the
 * port's name, and its own user need not borrow from it.
 */
static int take_port(void)
{
	uid_t user = 0;
	bool held;
	int error;

	if (plan.choice != PORT_SHARED)
		return hold();
	held = holder_of(name, &user) >= 0 && (!user || user == geteuid());
	if (held && (user != geteuid() || !udp_link_is_ours()))
		return -EADDRINUSE;
	plan.udp = plan.udp || udp_link_is_ours();
	if (serving || !plan.udp)
		return hold();
	error = open_udp(-1, -1);
	return plan.udp ? error : hold();
}

static int ask_holder(void)
{
	struct borrower asked = {0};
	int error = borrower_connect(&asked, name.text);

	if (error == -ECONNREFUSED && plan.choice == PORT_SHARED)
		error = borrower_connect(&asked, door_name_of(plan.iface.ifindex).text);
	pthread_mutex_lock(&loan_lock);
	borrower = asked;
	pthread_mutex_unlock(&loan_lock);
	holder_watch.fd = borrower.fd;
	borrowing = false;
	return error;
}

static void stop_borrowing(void)
{
	int fd = borrower.fd;

	pthread_mutex_lock(&loan_lock);
	borrower.fd = -1;
	pthread_mutex_unlock(&loan_lock);
	descriptor_close(fd);
}

static bool join_directly(void)
{
	return plan.choice == PORT_SHARED && !borrower.welcome.served &&
	       (direct_is_joined() || (borrower.holder.uid == geteuid() && is_privileged() &&
				       !directory_open(geteuid()))) &&
	       direct_join(&plan, &engines, &attachment);
}

static int use_holder(void)
{
	if (join_directly())
		return 0;
	direct_leave();
	return borrower_attach(&borrower, &engines);
}

static int take_welcome(int timeout_ms)
{
	int error = borrower_read_welcome(&borrower, timeout_ms);

	if (!error && !borrowing && use_holder())
		error = -ECONNRESET;
	if (error)
		return error;
	if (!borrowing)
		uplink_give_farewells(-1);
	borrowing = true;
	lent_by_stranger = borrower.welcome.served && borrower.holder.uid != geteuid();
	attachment = borrower.welcome.attachment;
	return attach();
}

static void give_up(struct task *task UNUSED)
{
	log_error("the process that held the port has ended, and no other has taken it: start "
		  "`uroce serve`, and the port comes back");
	attachment.held = false;
	follow_attachment(&attachment);
}

static void seek_later(void)
{
	uint64_t now_ns = clock_now_ns();
	uint64_t wait_ns = (now_ns - lost_ns) / SEEK_FRACTION;

	reactor_schedule(&seeking, now_ns + MIN(MAX(wait_ns, SEEK_NS), SEEK_SELDOM_NS));
}

/*
 * An owned port is not taken over: its tap, and every socket on that, went with its holder. Nor is
 * UDP's port taken from another user's `uroce serve`, which could then not come back.
 */
static bool may_inherit(void)
{
	return plan.choice == PORT_SHARED && clock_now_ns() >= inherit_from_ns && can_hold() &&
	       !(plan.udp && lent_by_stranger);
}

static void seek_holder(struct task *task UNUSED)
{
	if (may_inherit() && !take_port()) {
		count_shared(COUNTER_UPLINK_TAKEOVERS, 1);
	} else if (ask_holder() || reactor_watch(&holder_watch)) {
		stop_borrowing();
		seek_later();
	}
}

/* With no sink, another user could now bind RoCE's port, and get a copy of a direct guest's frames.
 */
static void lose_holder(void)
{
	if (direct_is_joined() && sink_is_ours())
		return;
	direct_leave();
	borrower_detach(&engines);
	if (attachment.held)
		reactor_schedule(&giving_up, clock_now_ns() + GRACE_NS);
}

static void hear_holder(struct watch *watch)
{
	int error = take_welcome(0);

	if (!error)
		reactor_schedule(&preparing, clock_now_ns() + PREPARE_AFTER_NS);
	if (!error || error == -EAGAIN)
		return;
	reactor_unwatch(watch);
	stop_borrowing();
	lose_holder();
	if (!borrowing) {
		seek_later();
		return;
	}
	reactor_cancel(&preparing);
	lost_ns = inherit_from_ns = clock_now_ns();
	if (borrower.welcome.served & SERVED_WITH_SUCCESSOR)
		inherit_from_ns += SUCCESSOR_WAIT_NS;
	seek_holder(NULL);
}

/* An invitation spares us the wait for a holder that is stopped. */
static int borrow(void)
{
	int error = ask_holder() ?: join_directly() ? attach() : take_welcome(WELCOME_WAIT_MS);

	if (!error && plan.choice == PORT_SHARED && !plan.udp && is_privileged())
		sink_open();
	if (!error)
		prepare_to_inherit(NULL);
	if (!error)
		error = reactor_watch(&holder_watch);
	if (error)
		stop_borrowing();
	return error;
}

static void explain_refusal(int error)
{
	int length = (int)strcspn(plan.device, ",");

	if (error == -EACCES || error == -EPERM)
		log_error("%.*s is held by pid %d, of user %u, who does not share it with user %u: "
			  "hold it as root with `uroce serve --allow USER`",
			  length, plan.device, borrower.holder.pid, borrower.holder.uid, geteuid());
	else if (error == -EAGAIN)
		log_error(
			"%.*s is held by pid %d, which does not answer: let it continue, raise its `ulimit -n`, or end it",
			length, plan.device, borrower.holder.pid);
	else if (!plan.udp && !is_privileged())
		log_error("opening %.*s takes CAP_NET_ADMIN%s run as root, or have root run `uroce "
			  "serve --allow USER` on it",
			  length, plan.device,
			  plan.choice == PORT_SHARED
				  ? " and CAP_NET_RAW with this driver: drop --driver,"
				  : ":");
	else if (!plan.udp && !dpdk_can_start())
		log_error(
			"the parent that held %.*s has ended, and DPDK cannot start again after a "
			"fork: hold the port with `uroce serve`",
			length, plan.device);
	else
		log_error("cannot hold or borrow %.*s (%s): check `ulimit -n`, and try again",
			  length, plan.device, strerror(-error));
}

/* A holder may end just as we meet it. */
static int join(void)
{
	int error = -ECONNRESET;

	for (int attempt = 0; attempt < JOIN_ATTEMPTS && !open_failure; attempt++) {
		if (can_hold() && !take_port())
			return 0;
		if (open_failure)
			break;
		if (serving && (plan.udp || is_privileged())) {
			log_error("%s is held by another process already: end that one first",
				  plan.device);
			return -EBUSY;
		}
		error = serving ? -ECONNREFUSED : borrow();
		if (error != -ECONNRESET && (error != -ECONNREFUSED || !can_hold()))
			break;
		usleep(SEEK_NS / MICROSECOND);
	}
	if (error && !open_failure)
		explain_refusal(error);
	return open_failure ?: error;
}

static struct port_name name_port(const struct plan *of)
{
	struct port_name named = {SERVED_NAME};
	/* A PCI device is the same port whatever its arguments. A virtual one is not. */
	size_t length = of->choice == PORT_PCI ? strcspn(of->device, ",") : strlen(of->device);
	uint64_t hash = 0;

	if (of->choice == PORT_SHARED || of->isolated)
		return port_name_of(of->iface.ifindex);
	for (size_t i = 0; i < length; i++)
		hash = random_next(&hash) ^ (uint8_t)of->device[i];
	if (length)
		snprintf(named.text, sizeof(named.text), "uplink/%016llx",
			 (unsigned long long)hash);
	return named;
}

unsigned int uplink_descriptors(const struct settings *settings, unsigned int engine_count)
{
	if (!settings->iface && !settings->pci && !settings->vdev)
		return 0;
	return PORT_DESCRIPTORS + engine_count * udp_port_sources(engine_count);
}

int uplink_start(const struct settings *settings, struct engine *const *each, unsigned int count)
{
	int error = plan_read(&plan, settings);

	if (error)
		return error;
	for (engines.count = 0; engines.count < count; engines.count++)
		engine_list[engines.count] = each[engines.count];
	name = name_port(&plan);
	if (plan.choice != PORT_NONE)
		return join();
	error = borrow();
	if (!error)
		return 0;
	if (error != -ECONNREFUSED)
		log_debug("the served port is not ours to use (%s)", strerror(-error));
	borrowing = false;
	attachment = (struct attachment){0};
	return attach();
}

bool uplink_check_settings(const struct settings *settings)
{
	struct plan checked;

	return !plan_read(&checked, settings);
}

int uplink_serve(const char *allow)
{
	int error = access_parse(&served_to, allow);

	serving = !error;
	if (serving)
		access_enforce(&served_to);
	return error;
}

void uplink_prepare(const struct settings *settings)
{
	if (plan.settings || !settings->iface || plan_read(&plan, settings) || plan.udp ||
	    !is_privileged())
		return;
	sink_open();
	dpdk_prepare(&plan);
}

bool uplink_is_on(unsigned int ifindex)
{
	uid_t user;

	return holder_of(port_name_of(ifindex), &user) >= 0 ||
	       holder_of(door_name_of(ifindex), &user) >= 0;
}

pid_t uplink_find_holder(const struct plan *wanted)
{
	uid_t user;

	return holder_of(name_port(wanted), &user);
}

static void in_child(void)
{
	pthread_mutex_init(&loan_lock, NULL);
	borrower.fd = farewells = -1;
	following = borrowing = false;
	open_failure = 0;
}

CONSTRUCTOR(RANK_UPLINK) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, in_child);
}
