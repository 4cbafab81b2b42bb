/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/sdp/tenure.h"

#include <fcntl.h>
#include <poll.h>

#include "stack/base/clock.h"
#include "stack/base/next.h"
#include "stack/sdp/tcp.h"

#define OFFSETS (1 << 30)

/* Each is a lock on one byte, counted from TENURE_LOCKS_FROM. */
enum tenure_lock {
	LOCK_USE,      /* shared by users, and by those who wait to join */
	LOCK_OWN,      /* of the process that has taken it */
	LOCK_STAND_BY, /* the peer's */
	LOCK_WRITING,
	/* The rest are the open file's, so they outlive the process that set them. */
	LOCK_DISCREDITED,
	LOCK_BEGUN,
	LOCK_DOUBT, /* a byte for each offset, like the next */
	LOCK_STRAY = LOCK_DOUBT + OFFSETS,
};

/* Any byte from here on. */
#define LOCK_AWAY ((int64_t)LOCK_STRAY + OFFSETS)

static struct flock range_of(int64_t lock, short type)
{
	return (struct flock){
		.l_type = type, .l_start = TENURE_LOCKS_FROM + lock, .l_len = lock != LOCK_AWAY};
}

static bool change(int fd, int command, int64_t lock, short type)
{
	struct flock range = range_of(lock, type);

	return !NEXT(fcntl)(fd, command, &range);
}

/* Returns the byte that is locked, or -1. */
static int64_t find_lock(int fd, int command, int64_t lock)
{
	struct flock found = range_of(lock, F_WRLCK);

	if (NEXT(fcntl)(fd, command, &found) || found.l_type == F_UNLCK)
		return -1;
	return MAX(found.l_start - TENURE_LOCKS_FROM, -1);
}

/* This and tenure_take() each set a lock and then look for the other's. */
enum tenure_state tenure_join(int fd)
{
	change(fd, F_SETLK, LOCK_USE, F_RDLCK);
	if (find_lock(fd, F_GETLK, LOCK_AWAY) < 0)
		return TENURE_JOINED;
	if (tenure_is_stood_by(fd))
		return TENURE_STOOD_BY;
	return tenure_is_held(fd) ? TENURE_TAKEN : TENURE_ORPHANED;
}

bool tenure_take(int fd)
{
	int64_t number = LOCK_AWAY + 1 + (int64_t)clock_now_ns();

	if (change(fd, F_SETLK, LOCK_OWN, F_WRLCK) && change(fd, F_OFD_SETLK, number, F_WRLCK) &&
	    !tenure_is_wanted(fd))
		return change(fd, F_SETLK, LOCK_USE, F_UNLCK);
	tenure_relieve(fd, number);
	change(fd, F_SETLK, LOCK_OWN, F_UNLCK);
	return false;
}

bool tenure_keep(int fd)
{
	return change(fd, F_SETLK, LOCK_OWN, F_WRLCK) && !tenure_is_wanted(fd);
}

bool tenure_is_wanted(int fd)
{
	return find_lock(fd, F_GETLK, LOCK_USE) >= 0;
}

void tenure_clear(int fd)
{
	change(fd, F_OFD_SETLK, LOCK_AWAY, F_UNLCK);
}

void tenure_leave(int fd)
{
	struct flock both = range_of(LOCK_USE, F_UNLCK);

	both.l_len = LOCK_OWN + 1;
	NEXT(fcntl)(fd, F_SETLK, &both);
}

void tenure_discredit(int fd)
{
	change(fd, F_OFD_SETLK, LOCK_DISCREDITED, F_WRLCK);
}

bool tenure_is_discredited(int fd)
{
	return find_lock(fd, F_GETLK, LOCK_DISCREDITED) >= 0;
}

void tenure_note_beginning(int fd)
{
	change(fd, F_OFD_SETLK, LOCK_BEGUN, F_WRLCK);
}

bool tenure_has_begun(int fd)
{
	return find_lock(fd, F_GETLK, LOCK_BEGUN) >= 0;
}

void tenure_note_doubt(int fd, uint64_t offset)
{
	change(fd, F_OFD_SETLK, LOCK_DOUBT + (int64_t)(offset % OFFSETS), F_WRLCK);
}

bool tenure_has_doubt(int fd, uint64_t offset)
{
	return find_lock(fd, F_GETLK, LOCK_DOUBT + (int64_t)(offset % OFFSETS)) >= 0;
}

void tenure_expect_stray(int fd, uint64_t offset)
{
	change(fd, F_OFD_SETLK, LOCK_STRAY + (int64_t)(offset % OFFSETS), F_WRLCK);
}

void tenure_drop_stray(int fd)
{
	bool is_urgent = tcp_events(fd, POLLPRI) & POLLPRI;
	uint64_t offset = is_urgent ? tcp_consumed(fd) : 0;

	if (is_urgent && find_lock(fd, F_GETLK, LOCK_STRAY + (int64_t)(offset % OFFSETS)) >= 0 &&
	    find_lock(fd, F_GETLK, LOCK_AWAY) < 0 && tcp_peek_mark(fd, offset, &(uint8_t){0}))
		tcp_drop_mark(fd);
}

int64_t tenure_stand_by(int fd)
{
	change(fd, F_SETLK, LOCK_STAND_BY, F_RDLCK);
	return find_lock(fd, F_GETLK, LOCK_AWAY);
}

void tenure_relieve(int fd, int64_t number)
{
	change(fd, F_OFD_SETLK, number, F_UNLCK);
}

bool tenure_is_stood_by(int fd)
{
	return find_lock(fd, F_OFD_GETLK, LOCK_STAND_BY) >= 0;
}

bool tenure_finds_other_lock(int fd)
{
	struct flock found = {.l_type = F_WRLCK, .l_len = TENURE_LOCKS_FROM};

	return !NEXT(fcntl)(fd, F_OFD_GETLK, &found) && found.l_type != F_UNLCK;
}

bool tenure_is_held(int fd)
{
	return find_lock(fd, F_OFD_GETLK, LOCK_OWN) >= 0;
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
