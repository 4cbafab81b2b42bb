/* SPDX-License-Identifier: BSD-3-Clause */
/* syscall(), by which a program gets past the other wrappers. */
#include "stack/abi/libc/wrapper.h"

#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/pidfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stack/abi/libc/process.h"
#include "stack/abi/libc/self_signals.h"
#include "stack/abi/libc/syscall.h"
#include "stack/abi/libc/threads/scheduling.h"
#include "stack/base/descriptor.h"
#include "stack/mem/guard.h"

static void pin(long fd)
{
	if (is_stream((int)fd))
		sockets_pin((int)fd, "the program uses it through syscall()");
}

static void pin_polled(const struct pollfd *entries, long count)
{
	int fd;

	for (long i = 0; entries && i < count && guarded_copy(&fd, &entries[i].fd, sizeof(fd)); i++)
		pin(fd);
}

static void pin_selected(const long words[6])
{
	for (int fd = 0; fd < (int)words[0] && fd <= load_relaxed(&sockets_highest); fd++) {
		unsigned long word;

		for (int set = 1; set <= 3 && is_stream(fd); set++)
			if (words[set] &&
			    guarded_copy(&word, (const unsigned long *)words[set] + fd / NFDBITS,
					 sizeof(word)) &&
			    word >> fd % NFDBITS & 1)
				pin(fd);
	}
}

static void pin_submitted(const struct iocb *const *requests, long count)
{
	const struct iocb *request;
	uint32_t fd;

	for (long i = 0; i < count && guarded_copy(&request, &requests[i], sizeof(void *)) &&
			 guarded_copy(&fd, &request->aio_fildes, sizeof(fd));
	     i++)
		pin(fd);
}

/* What no wrapper sees must be on TCP. */
static void before_socket_call(long number, const long words[6])
{
	switch (number) {
	case SYS_sendfile:
		pin(words[1]);
		pin(words[0]);
		break;
	case SYS_splice:
		pin(words[0]);
		pin(words[2]);
		break;
	case SYS_epoll_ctl:
		pin(words[2]);
		break;
#if defined(SYS_poll)
	case SYS_poll:
#endif
	case SYS_ppoll:
		pin_polled((const struct pollfd *)words[0], words[1]);
		break;
#if defined(SYS_select)
	case SYS_select:
#endif
	case SYS_pselect6:
		pin_selected(words);
		break;
	case SYS_io_submit:
		pin_submitted((const struct iocb *const *)words[2], words[1]);
		break;
	case SYS_read:
	case SYS_write:
	case SYS_readv:
	case SYS_writev:
	case SYS_preadv2:
	case SYS_pwritev2:
	case SYS_recvfrom:
	case SYS_sendto:
	case SYS_recvmmsg:
	case SYS_sendmmsg:
	case SYS_setsockopt:
	case SYS_shutdown:
	case SYS_ioctl:
		pin(words[0]);
		break;
	default:
		break;
	}
}

static int before_signal_call(long number, const long words[6])
{
	switch (number) {
	case SYS_kill:
	case SYS_rt_sigqueueinfo:
		return before_signal((pid_t)words[0], (int)words[1]);
	case SYS_tgkill:
	case SYS_rt_tgsigqueueinfo:
		return before_signal((pid_t)words[0], (int)words[2]);
	/* Whose thread or descriptor that is would cost more to learn than the flush. */
	case SYS_tkill:
	case SYS_pidfd_send_signal:
		return before_signal(getpid(), (int)words[1]);
	default:
		return 0;
	}
}

static void before_process_call(long number, const long words[6])
{
	switch (number) {
	case SYS_exit_group:
		process_before_exit();
		break;
	case SYS_sched_setscheduler:
	case SYS_sched_setparam:
	case SYS_sched_setattr:
		before_scheduling_syscall(number, words);
		break;
	case SYS_seccomp:
		if (words[0] == SECCOMP_SET_MODE_FILTER ? words[2] : !words[0] && !words[1])
			sockets_withdraw();
		break;
	case SYS_io_uring_setup:
		sockets_expect_io_uring();
		break;
	default:
		break;
	}
}

/* These go to their wrappers, which take the same arguments. Returns false for any other. */
static bool redirect(long number, const long words[6], long *result)
{
	int fd = (int)words[0];
	void *pointer = (void *)words[1];

	if (number == SYS_close)
		*result = close(fd);
	else if (number == SYS_close_range)
		*result = close_range((unsigned int)fd, (unsigned int)words[1], (int)words[2]);
	else if (number == SYS_dup)
		*result = dup(fd);
#if defined(SYS_dup2)
	else if (number == SYS_dup2)
		*result = dup2(fd, (int)words[1]);
#endif
	else if (number == SYS_dup3)
		*result = dup3(fd, (int)words[1], (int)words[2]);
	else if (number == SYS_fcntl && is_tracked(fd))
		*result = fcntl(fd, (int)words[1], words[2]);
	else if (number == SYS_accept4)
		*result = accept4(fd, pointer, (socklen_t *)words[2], (int)words[3]);
	else if (number == SYS_recvmsg)
		*result = recvmsg(fd, pointer, (int)words[2]);
	else if (number == SYS_sendmsg)
		*result = sendmsg(fd, pointer, (int)words[2]);
	else if (number == SYS_epoll_pwait && (!words[4] || words[5] == sizeof(uint64_t)))
		*result = epoll_pwait(fd, pointer, (int)words[2], (int)words[3], (void *)words[4]);
	else if (number == SYS_epoll_pwait2 && (!words[4] || words[5] == sizeof(uint64_t)))
		*result = epoll_pwait2(fd, pointer, (int)words[2], (void *)words[3],
				       (void *)words[4]);
#if defined(SYS_epoll_wait)
	else if (number == SYS_epoll_wait)
		*result = epoll_wait(fd, pointer, (int)words[2], (int)words[3]);
#endif
	else
		return false;
	return true;
}

/* A program may have chosen syscall() because it is no cancellation point, as its wrappers are. */
static bool redirect_uncancelled(long number, const long words[6], long *result)
{
	int cancel_state;
	bool done;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	done = redirect(number, words, result);
	pthread_setcancelstate(cancel_state, NULL);
	return done;
}

static bool could_close_ours(long number)
{
	bool closes = number == SYS_close || number == SYS_close_range || number == SYS_dup3;

#if defined(SYS_dup2)
	closes |= number == SYS_dup2;
#endif
	return closes && descriptor_highest() >= 0;
}

/* Of the child that the call makes. For any other call, they say that nothing is parted. */
static uint64_t clone_flags(long number, const long words[6])
{
#if defined(SYS_fork)
	if (number == SYS_fork)
		return 0;
#endif
	if (number == SYS_clone3 && words[1] && is_readable((void *)words[0], sizeof(uint64_t)))
		return *(const uint64_t *)words[0];
	return number == SYS_clone ? (uint64_t)words[0] : CLONE_VM;
}

long program_syscall(long number, const long words[6])
{
	bool executes = number == SYS_execve || number == SYS_execveat;
	uint64_t flags = clone_flags(number, words);
	bool splits = !(flags & (CLONE_VM | CLONE_FILES));
	struct stilling stilling = {0};
	long result;
	int noted;

	if (number == SYS_unshare)
		return unshare((int)words[0]);
	if (number == SYS_setns)
		return setns((int)words[0], (int)words[1]);
	if (number == SYS_pidfd_getfd)
		return pidfd_getfd((int)words[0], (int)words[1], (unsigned int)words[2]);
	if ((sockets_in_use() ? number != SYS_futex : could_close_ours(number)) &&
	    redirect_uncancelled(number, words, &result))
		return result;
	if (sockets_in_use())
		before_socket_call(number, words);
	before_process_call(number, words);
	noted = before_signal_call(number, words);
	if (executes)
		process_before_exec();
	if (splits)
		stilling = process_before_bare_fork(flags);
	result = NEXT(syscall)(number, words[0], words[1], words[2], words[3], words[4], words[5]);
	if (splits)
		return process_forked_bare(stilling, result);
	return executes ? process_goes_on(result) : after_signal(noted, result);
}
