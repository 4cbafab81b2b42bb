/* SPDX-License-Identifier: BSD-3-Clause */
/* The C library's calls that install signal handlers. */
#include "stack/abi/libc/wrapper.h"

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *previous)
{
	SERVE_IF(sockets_enabled(), sockets_sigaction(number, action, previous));
	return NEXT(sigaction)(number, action, previous);
}

/* The C library chooses the flags, and the handler is then installed again through us. */
static sighandler_t install(sighandler_t (*function)(int, sighandler_t), int number,
			    sighandler_t handler)
{
	struct sigaction previous;
	struct sigaction action;

	if (!sockets_enabled() || sigaction(number, NULL, &previous))
		return function(number, handler);
	if (function(number, handler) == SIG_ERR)
		return SIG_ERR;
	NEXT(sigaction)(number, NULL, &action);
	sigaction(number, &action, NULL);
	return previous.sa_handler;
}

EXPORT sighandler_t signal(int number, sighandler_t handler)
{
	return install(NEXT(signal), number, handler);
}

/* What signal() means to a program built for strict ISO C. */
EXPORT sighandler_t __sysv_signal(int number, sighandler_t handler)
{
	return install(NEXT(__sysv_signal), number, handler);
}
