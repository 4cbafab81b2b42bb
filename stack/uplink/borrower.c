/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/uplink/borrower.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "stack/base/descriptor.h"
#include "stack/uplink/rings.h"

int borrower_connect(struct borrower *borrower, const char *name)
{
	struct hello hello = hello_offer();
	int fd = host_connect(name, &borrower->holder);

	borrower->fd = -1;
	if (fd < 0)
		return fd == -ENOENT ? -ECONNREFUSED : fd;
	if (borrower->holder.uid && borrower->holder.uid != geteuid()) {
		descriptor_close(fd);
		return -EPERM;
	}
	/* If this fails the holder has hung up, and borrower_read_welcome() tells why. */
	host_send(fd, &hello, sizeof(hello), -1);
	borrower->fd = fd;
	return 0;
}

int borrower_read_welcome(struct borrower *borrower, int timeout_ms)
{
	struct pollfd answer = {.fd = borrower->fd, .events = POLLIN};
	struct welcome welcome;
	ssize_t length;

	TEMP_FAILURE_RETRY(poll(&answer, 1, timeout_ms));
	length = host_receive(borrower->fd, &welcome, sizeof(welcome), NULL);
	/* A holder that closes with our hello unread is reported before what it had sent. */
	if (length == -ECONNRESET)
		length = host_receive(borrower->fd, &welcome, sizeof(welcome), NULL);
	if (length == -EAGAIN)
		return -EAGAIN;
	if (length == sizeof(struct hello))
		return -EACCES;
	if (length != sizeof(welcome) || !hello_settle(&welcome.hello) || !welcome.queue_count ||
	    welcome.queue_count > ETHDEV_QUEUES_MAX || !welcome.attachment.ifindex)
		return -ECONNRESET;
	borrower->welcome = welcome;
	return 0;
}

void borrower_detach(const struct engines *engines)
{
	for (unsigned int i = 0; i < engines->count; i++)
		engine_set_uplink(engines->each[i], NULL, NULL);
}

int borrower_attach(const struct borrower *borrower, const struct engines *engines)
{
	const struct welcome *welcome = &borrower->welcome;
	/* So that processes with one engine each do not all choose the first queue. */
	unsigned int first = getpid();
	int error = 0;

	if (welcome->served)
		access_enforce(&welcome->access);
	for (unsigned int i = 0; !error && i < engines->count; i++)
		error = engine_borrow_uplink(
			engines->each[i], welcome->home_qpns[(first + i) % welcome->queue_count]);
	for (unsigned int i = 0; !error && i < engines->count; i++) {
		uint32_t home_qpn = engine_home_qpn(engines->each[i]);

		host_send(borrower->fd, &home_qpn, sizeof(home_qpn), -1);
		engine_await_ring(engines->each[i], borrower->holder.pid);
	}
	return error;
}
