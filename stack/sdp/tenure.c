/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/sdp/tenure.h"

#include <fcntl.h>

#include "stack/base/next.h"

/* Each is a lock on one byte. */
enum tenure_lock {
	LOCK_USE,      /* shared by users, and exclusive for the process that has taken it */
	LOCK_WANT,     /* held by those who wait to join */
	LOCK_AWAY,     /* the open file's own, so that it outlives the process that set it */
	LOCK_STAND_BY, /* the peer's */
	LOCK_WRITING,
};

static bool change(int fd, int command, enum tenure_lock lock, short type)
{
	return !NEXT(fcntl)(fd, command,
			    &(struct flock){.l_type = type, .l_start = lock, .l_len = 1});
}

static bool is_locked(int fd, int command, enum tenure_lock lock)
{
	struct flock found = {.l_type = F_WRLCK, .l_start = lock, .l_len = 1};

	return !NEXT(fcntl)(fd, command, &found) && found.l_type != F_UNLCK;
}

enum tenure_state tenure_join(int fd)
{
	bool taken =
		!change(fd, F_SETLK, LOCK_USE, F_RDLCK) && (errno == EAGAIN || errno == EACCES);

	if (!taken && !is_locked(fd, F_GETLK, LOCK_AWAY)) {
		change(fd, F_SETLK, LOCK_WANT, F_UNLCK);
		return TENURE_JOINED;
	}
	change(fd, F_SETLK, LOCK_USE, F_UNLCK);
	change(fd, F_SETLK, LOCK_WANT, F_RDLCK);
	return taken || is_locked(fd, F_OFD_GETLK, LOCK_STAND_BY) ? TENURE_TAKEN : TENURE_ORPHANED;
}

bool tenure_take(int fd)
{
	return change(fd, F_SETLK, LOCK_USE, F_WRLCK) &&
	       change(fd, F_OFD_SETLK, LOCK_AWAY, F_WRLCK);
}

bool tenure_is_wanted(int fd)
{
	return is_locked(fd, F_GETLK, LOCK_WANT);
}

void tenure_clear(int fd)
{
	change(fd, F_OFD_SETLK, LOCK_AWAY, F_UNLCK);
}

void tenure_leave(int fd)
{
	change(fd, F_SETLK, LOCK_USE, F_UNLCK);
}

void tenure_stand_by(int fd)
{
	change(fd, F_SETLK, LOCK_STAND_BY, F_RDLCK);
}

bool tenure_is_held(int fd)
{
	return is_locked(fd, F_OFD_GETLK, LOCK_USE);
}

void tenure_lock_writing(int fd)
{
	while (!change(fd, F_SETLKW, LOCK_WRITING, F_WRLCK) && errno == EINTR)
		continue;
}

void tenure_unlock_writing(int fd)
{
	change(fd, F_SETLK, LOCK_WRITING, F_UNLCK);
}
