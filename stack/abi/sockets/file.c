/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/file.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/epoll.h"
#include "stack/abi/sockets/moving.h"
#include "stack/base/descriptor.h"
#include "stack/base/next.h"
#include "stack/base/settings.h"

#define FILES_PER_SLAB 256

union any_file {
	struct file file;
	struct socket socket;
	struct poller poller;
};

atomic_int sockets_highest = -1;
_Atomic uint8_t sockets_kinds[SOCKETS_MAX];
struct list all_files = LIST_INITIALIZER(all_files);

static struct list spare_files = LIST_INITIALIZER(spare_files);
static struct {
	struct file *_Atomic file;
	int next; /* descriptor of the same file */
} table[SOCKETS_MAX];

struct file *file_at(int fd)
{
	return sockets_kind(fd) != FILE_NONE ? load_acquire(&table[fd].file) : NULL;
}

int file_next_descriptor(int fd)
{
	return table[fd].next;
}

static void count_out(void *argument)
{
	struct passage *passage = argument;

	passage->file->in_kernel[passage->direction]--;
	passage->file = NULL;
}

void passage_begin(struct passage *passage, struct file *file, enum direction direction)
{
	passage->file = file;
	passage->direction = direction;
	file->in_kernel[direction]++;
	cleanup_push(&passage->cleanup, count_out, passage);
}

void passage_end(struct passage *passage)
{
	cleanup_pop(&passage->cleanup, false);
	count_out(passage);
}

static struct file *file_of(struct list *node)
{
	return container_of(node, struct file, node);
}

static void attach(struct file *file, int fd)
{
	file->references++;
	file_detach(fd, false);
	store_release(&table[fd].file, file);
	table[fd].next = file->fd;
	file->fd = fd;
	store_relaxed(&sockets_kinds[fd], (uint8_t)file->kind);
	if (fd > load_relaxed(&sockets_highest))
		store_relaxed(&sockets_highest, fd);
}

/* Not from malloc(), since signal handlers accept and close. */
static struct file *take_spare(void)
{
	const size_t kept = offsetof(struct file, kind);
	struct file *file;

	if (list_empty(&spare_files)) {
		union any_file *slab =
			mmap(NULL, FILES_PER_SLAB * sizeof(*slab), PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		if (slab == MAP_FAILED)
			return NULL;
		for (size_t i = 0; i < FILES_PER_SLAB; i++)
			list_append(&spare_files, &slab[i].file.node);
	}
	file = file_of(spare_files.previous);
	list_remove(&file->node);
	memset((char *)file + kept, 0, sizeof(union any_file) - kept);
	return file;
}

struct file *file_open(enum file_kind kind, int fd)
{
	static unsigned int serial;
	struct file *file;

	file_detach(fd, false);
	file = fd < SOCKETS_MAX ? take_spare() : NULL;
	if (!file)
		return NULL;
	file->kind = kind;
	file->fd = -1;
	file->bit = UINT64_C(1) << serial++ % 64;
	list_init(&file->items);
	list_append(&all_files, &file->node);
	if (kind == FILE_EPOLL)
		poller_init(poller_of(file));
	else
		socket_init(socket_of(file));
	attach(file, fd);
	return file;
}

void file_set_kind(struct file *file, enum file_kind kind)
{
	file->kind = kind;
	for (int fd = file->fd; fd >= 0; fd = table[fd].next)
		store_relaxed(&sockets_kinds[fd], (uint8_t)kind);
}

/* A thread that is in the kernel will still count itself out, so the file rests until then. */
void file_release(struct file *file)
{
	if (--file->references)
		return;
	list_remove(&file->node);
	if (file->kind == FILE_EPOLL) {
		descriptor_close(poller_of(file)->bell);
		holders_leave(&poller_of(file)->holders);
	} else {
		descriptor_close(socket_of(file)->kept_fd);
		if (socket_of(file)->knocks)
			cm_destroy(socket_of(file)->knocks);
	}
	list_append(file->in_kernel[DIRECTION_IN] || file->in_kernel[DIRECTION_OUT]
			    ? spare_files.next
			    : &spare_files,
		    &file->node);
}

void file_detach(int fd, bool still_open)
{
	struct file *file = file_at(fd);
	int *link;

	if (!file)
		return;
	for (link = &file->fd; *link != fd;)
		link = &table[*link].next;
	*link = table[fd].next;
	store_relaxed(&sockets_kinds[fd], FILE_NONE);
	items_forget_descriptor(file, fd, still_open);
	if (file->kind == FILE_STREAM)
		socket_lose_descriptor(socket_of(file), fd, still_open);
	file_release(file);
}

void streams_each(void (*visit)(struct socket *socket))
{
	struct file *held = NULL;

	for (struct list *node = all_files.next; node != &all_files; node = node->next) {
		file_of(node)->references++;
		if (held)
			file_release(held);
		held = file_of(node);
		if (held->kind == FILE_STREAM)
			visit(socket_of(held));
	}
	if (held)
		file_release(held);
}

void files_recount(void)
{
	list_for_each(node, &all_files) {
		struct file *file = file_of(node);

		file->in_kernel[DIRECTION_IN] = file->in_kernel[DIRECTION_OUT] = 0;
		file->references = 1;
		for (int fd = file->fd; fd >= 0; fd = table[fd].next)
			file->references++;
		file_release(file);
	}
}

static bool begin_change(void)
{
	return sockets_are_live() && !sockets_memory_is_borrowed() && call_begin();
}

static void add(enum file_kind kind, int fd, enum tcp_role role)
{
	struct file *file;

	if (!begin_change())
		return;
	file = file_open(kind, fd);
	if (file && role) {
		socket_of(file)->role = role;
		count_shared(COUNTER_SDP_STREAMS, 1);
	}
	if (kind == FILE_STREAM)
		detours_make_room(fd);
	if (kind == FILE_STREAM && tcp_needs_port())
		adapter_start();
	call_end();
}

int sockets_add_socket(int fd)
{
	if (!settings_get()) {
		NEXT(close)(fd);
		return settings_error();
	}
	add(FILE_STREAM, fd, TCP_ROLE_UNKNOWN);
	return fd;
}

void sockets_add_epoll(int fd)
{
	add(FILE_EPOLL, fd, TCP_ROLE_UNKNOWN);
}

static bool is_tcp(int fd)
{
	return tcp_option(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP &&
	       tcp_option(fd, SOL_SOCKET, SO_TYPE) == SOCK_STREAM;
}

void sockets_accepted(int listener, int fd)
{
	struct file *known = sockets_kind(listener) == FILE_LISTENER ? file_at(listener) : NULL;
	int error = errno;

	if (known || (sockets_are_live() && settings_get() && is_tcp(fd)))
		add(FILE_STREAM, fd, TCP_ROLE_SERVER);
	if (known && socket_of(known)->never_waits)
		sockets_pin(fd, NEVER_WAITS);
	errno = error;
}

struct file *file_of_socket(uint64_t identity)
{
	list_for_each(node, &all_files) {
		struct file *file = file_of(node);

		if (file->kind == FILE_EPOLL || file->fd < 0)
			continue;
		if (!socket_of(file)->identity)
			socket_of(file)->identity = tcp_identity(file->fd);
		if (socket_of(file)->identity == identity)
			return file;
	}
	return NULL;
}

static void adopt(int fd)
{
	struct file *file = file_of_socket(tcp_identity(fd));
	bool listens = tcp_option(fd, SOL_SOCKET, SO_ACCEPTCONN);

	if (file) {
		attach(file, fd);
	} else {
		file = file_open(listens ? FILE_LISTENER : FILE_STREAM, fd);
		count_shared(COUNTER_SDP_STREAMS, file && !listens);
	}
	if (!file || listens)
		return;
	socket_share(socket_of(file));
	if (fd <= STDERR_FILENO)
		socket_join(socket_of(file));
}

static bool is_epoll(int fd)
{
	static const char wanted[] = "anon_inode:[eventpoll]";
	char path[48];
	char target[sizeof(wanted)] = "";

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	return readlink(path, target, sizeof(target)) > 0 &&
	       !memcmp(target, wanted, sizeof(wanted));
}

void sockets_adopt(int fd)
{
	struct file *set;

	if (!settings_get() || !begin_change())
		return;
	file_detach(fd, false);
	if (fd < SOCKETS_MAX && is_tcp(fd))
		adopt(fd);
	else if (is_epoll(fd) && (set = file_open(FILE_EPOLL, fd)))
		poller_adopt(poller_of(set));
	call_end();
}

void sockets_copied(int from, int to)
{
	struct file *file;

	if (sockets_memory_is_borrowed()) {
		sockets_hand_over(from);
		return;
	}
	file = call_begin_on(from);
	if (!file)
		return;
	if (to < SOCKETS_MAX)
		attach(file, to);
	/* stdio reads and writes these where no wrapper sees it. */
	if (file->kind == FILE_STREAM && (to <= STDERR_FILENO || to >= SOCKETS_MAX))
		socket_decline(socket_of(file), "it is standard input or output");
	call_end();
}

void sockets_forget(int fd)
{
	struct file *file;

	if (!call_begin())
		return;
	file = file_at(fd);
	if (!file || file->kind != FILE_STREAM || file->fd != fd || table[fd].next >= 0) {
		file_detach(fd, true);
	} else {
		file->references++;
		socket_linger(socket_of(file));
		socket_of(file)->closing = true;
		file_detach(fd, true);
		socket_see_off(socket_of(file), fd);
		file_release(file);
	}
	call_end();
}
