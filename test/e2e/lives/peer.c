/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An rdma_cm program that takes its arguments as steps, and then handles events for ever. It prints
 * how many connections have been established and disconnected, whenever that changes.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PORT "7471"
#define TIMEOUT_MS 10000
#define DESCRIPTORS 1024
#define NOBODY 65534
/* Eight tries last half a second, as with perftest. */
#define ACK_TIMEOUT 14

static struct rdma_event_channel *channel;
static struct rdma_cm_id *latest;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static int established;
static int disconnected;
static sigset_t go_on;
static int hoard[DESCRIPTORS];
static int hoarded;
static bool thrifty; /* it connects with the fewest descriptors that rdma_connect() takes */
static bool rejects_in_need;
static enum rdma_port_space space = RDMA_PS_TCP;
static bool ponders; /* it leaves the next request unanswered */

static void check(bool failed, const char *call)
{
	if (failed)
		err(EXIT_FAILURE, "%s", call);
}

static void open_device(const char *unused)
{
	struct ibv_context **devices = rdma_get_devices(NULL);

	check(!devices || !(channel = rdma_create_event_channel()), "opening the device");
	check(!(pd = ibv_alloc_pd(*devices)), "ibv_alloc_pd");
	check(!(cq = ibv_create_cq(*devices, 1, NULL, NULL, 0)), "ibv_create_cq");
}

static void use_every_descriptor(const char *but)
{
	for (int fd; (fd = dup(STDIN_FILENO)) >= 0;)
		hoard[hoarded++] = fd;
	for (long left = but ? strtol(but, NULL, 10) : 0; left; left--)
		close(hoard[--hoarded]);
}

static bool free_a_descriptor(void)
{
	return errno == EMFILE && hoarded && !close(hoard[--hoarded]);
}

static void offer(struct rdma_cm_id *id, int (*call)(struct rdma_cm_id *, struct rdma_conn_param *))
{
	struct ibv_qp_init_attr attributes = {
		.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = id->qp_type};

	check(space == RDMA_PS_TCP &&
		      rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
				      &(uint8_t){ACK_TIMEOUT}, 1),
	      "rdma_set_option");
	check(rdma_create_qp(id, pd, &attributes), "rdma_create_qp");
	if (thrifty)
		use_every_descriptor(NULL);
	while (call(id, &(struct rdma_conn_param){.retry_count = 7, .rnr_retry_count = 7})) {
		if (rejects_in_need && errno == EMFILE && !rdma_reject(id, NULL, 0))
			return;
		check(!thrifty || !free_a_descriptor(),
		      call == rdma_accept ? "rdma_accept" : "rdma_connect");
	}
	if (thrifty) {
		use_every_descriptor(NULL);
		puts("exhausted");
	}
}

static enum rdma_cm_event_type handle_event(void)
{
	enum rdma_cm_event_type type;
	struct rdma_cm_event *event;

	check(rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
	latest = event->id;
	if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED)
		check(rdma_resolve_route(latest, TIMEOUT_MS), "rdma_resolve_route");
	else if (event->event == RDMA_CM_EVENT_ROUTE_RESOLVED)
		offer(latest, rdma_connect);
	else if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST && ponders)
		puts("requested");
	else if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		offer(latest, rdma_accept);
	else if (event->event == RDMA_CM_EVENT_ESTABLISHED)
		printf("established %d\n", ++established);
	else if (event->event == RDMA_CM_EVENT_DISCONNECTED)
		printf("disconnected %d\n", ++disconnected);
	else
		errx(EXIT_FAILURE, "%s", rdma_event_str(event->event));
	type = event->event;
	rdma_ack_cm_event(event);
	return type;
}

static struct rdma_cm_id *create_id(const char *host, struct rdma_addrinfo **address)
{
	struct rdma_addrinfo hints = {.ai_flags = RAI_NUMERICHOST | RAI_NOROUTE};
	struct rdma_cm_id *id;

	check(rdma_getaddrinfo(host, PORT, &hints, address), "rdma_getaddrinfo");
	check(rdma_create_id(channel, &id, NULL, space), "rdma_create_id");
	return id;
}

static void listen_on(const char *host)
{
	struct rdma_addrinfo *address;
	struct rdma_cm_id *id = create_id(host, &address);

	check(rdma_bind_addr(id, address->ai_dst_addr) || rdma_listen(id, 0), "rdma_listen");
	puts("listening");
}

static void accept_one(const char *unused)
{
	for (int before = established; established == before;)
		handle_event();
}

static void take_request(const char *unused)
{
	ponders = true;
	while (handle_event() != RDMA_CM_EVENT_CONNECT_REQUEST)
		;
	ponders = false;
}

static void answer_request(const char *unused)
{
	offer(latest, rdma_accept);
}

static void send_request(const char *host)
{
	struct rdma_addrinfo *address;
	struct rdma_cm_id *id = create_id(host, &address);

	check(rdma_resolve_addr(id, NULL, address->ai_dst_addr, TIMEOUT_MS), "rdma_resolve_addr");
	while (handle_event() != RDMA_CM_EVENT_ROUTE_RESOLVED)
		;
}

static void connect_to(const char *host)
{
	send_request(host);
	accept_one(NULL);
}

/* On the latest connection. It prints the count, so that a test can see it move. */
static void write_once(const char *unused)
{
	struct ibv_send_wr request = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
	static int written;
	struct ibv_send_wr *bad;
	struct ibv_wc completion;

	check(ibv_post_send(latest->qp, &request, &bad), "ibv_post_send");
	while (!ibv_poll_cq(cq, 1, &completion))
		usleep(1000);
	if (completion.status)
		errx(EXIT_FAILURE, "%s", ibv_wc_status_str(completion.status));
	printf("written %d\n", ++written);
}

static void send_once(const char *unused)
{
	check(ibv_post_send(latest->qp, &(struct ibv_send_wr){.opcode = IBV_WR_SEND},
			    &(struct ibv_send_wr *){NULL}),
	      "ibv_post_send");
}

/* Unless an event comes first. */
static void receive_late(const char *unused)
{
	struct ibv_wc completion;

	if (poll(&(struct pollfd){channel->fd, POLLIN}, 1, 300))
		return;
	check(ibv_post_recv(latest->qp, &(struct ibv_recv_wr){0}, &(struct ibv_recv_wr *){NULL}),
	      "ibv_post_recv");
	while (!ibv_poll_cq(cq, 1, &completion))
		usleep(1000);
	printf("received: %s\n", ibv_wc_status_str(completion.status));
}

static void keep_writing(const char *unused)
{
	while (poll(&(struct pollfd){channel->fd, POLLIN}, 1, 5) != 1)
		write_once(NULL);
}

static void await_signal(const char *unused)
{
	puts("waiting");
	sigwaitinfo(&go_on, NULL);
}

static void become_nobody(const char *unused)
{
	check(setgid(NOBODY) || setuid(NOBODY), "setuid");
}

static void enter_empty_root(const char *unused)
{
	char folder[] = "root-XXXXXX";

	check(!mkdtemp(folder) || chroot(folder) || chdir("/"), "chroot");
}

static void *idle(void *unused)
{
	for (;;)
		pause();
}

static void start_thread(const char *unused)
{
	check(pthread_create(&(pthread_t){0}, NULL, idle, NULL), "pthread_create");
}

static void leave_behind(const char *what)
{
	if (!strcmp(what, "range"))
		check(close_range(DESCRIPTORS - 1, ~0U, CLOSE_RANGE_UNSHARE), "close_range");
	else
		check(unshare(!strcmp(what, "net") ? CLONE_NEWNET : CLONE_FILES), "unshare");
}

/* The program's own are all lower. */
static void close_the_rest(const char *unused)
{
	check(syscall(SYS_close_range, 100, ~0U, 0), "close_range");
	for (int fd = 100; fd < DESCRIPTORS; fd++)
		syscall(SYS_close, fd);
}

/* With the fewest descriptors that it takes. */
static void open_in_need(const char *unused)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	use_every_descriptor(NULL);
	while (!ibv_open_device(*devices))
		check(!free_a_descriptor(), "ibv_open_device");
	while (hoarded)
		close(hoard[--hoarded]);
}

static void use_datagrams(const char *unused)
{
	space = RDMA_PS_UDP;
}

static void be_thrifty(const char *unused)
{
	thrifty = true;
}

static void reject_in_need(const char *unused)
{
	rejects_in_need = true;
}

static void forbid_files(const char *unused)
{
	check(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 16, 1 << 16}), "setrlimit");
}

/* The child goes on with the steps. */
static void fork_worker(const char *unused)
{
	int status;

	if (fork()) {
		wait(&status);
		exit(status != 0);
	}
}

static void daemonise(const char *unused)
{
	check(daemon(true, true), "daemon");
}

/* The child outlives us, and must not keep our connections alive. */
static void leave_child(const char *unused)
{
	if (!fork())
		pause();
}

/* The child runs no fork handlers, but its exit runs every destructor. */
static void outlive_bare_child(const char *unused)
{
	int status;

	if (!_Fork())
		exit(EXIT_SUCCESS);
	check(wait(&status) < 0 || status, "the child of _Fork");
}

static void end(const char *how)
{
	if (!strcmp(how, "exec"))
		execlp("sleep", "sleep", "600", NULL);
	if (!strcmp(how, "kill"))
		raise(SIGKILL);
	if (!strcmp(how, "exit"))
		exit(EXIT_SUCCESS);
	_exit(EXIT_SUCCESS);
}

static const struct {
	const char *name;
	void (*take)(const char *value);
} steps[] = {
	{"open", open_device},
	{"listen", listen_on},
	{"accept", accept_one},
	{"ponder", take_request},
	{"answer", answer_request},
	{"ask", send_request},
	{"connect", connect_to},
	{"write", write_once},
	{"send", send_once},
	{"receive-late", receive_late},
	{"stream", keep_writing},
	{"wait", await_signal},
	{"setuid", become_nobody},
	{"chroot", enter_empty_root},
	{"worker", fork_worker},
	{"daemon", daemonise},
	{"child", leave_child},
	{"bare-child", outlive_bare_child},
	{"thread", start_thread},
	{"unshare", leave_behind},
	{"close-rest", close_the_rest},
	{"end", end},
	{"exhaust", use_every_descriptor},
	{"open-in-need", open_in_need},
	{"datagrams", use_datagrams},
	{"thrifty", be_thrifty},
	{"rejecting", reject_in_need},
	{"small-files", forbid_files},
};

/* A step is NAME or NAME=VALUE. */
int main(int count, char **words)
{
	setlinebuf(stdout);
	check(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, DESCRIPTORS}), "setrlimit");
	sigaddset(&go_on, SIGUSR1);
	sigprocmask(SIG_BLOCK, &go_on, NULL);
	for (int i = 1; i < count; i++) {
		const char *name = strsep(&words[i], "=");
		size_t step = 0;

		while (strcmp(steps[step].name, name) != 0)
			step++;
		steps[step].take(words[i]);
	}
	for (;;)
		handle_event();
}
