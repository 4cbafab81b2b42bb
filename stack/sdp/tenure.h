/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Who may take a socket's bytes off TCP, when several processes may hold it. They need share
 * nothing but the socket, so they agree through record locks on it, which end with their process.
 * A process's locks also end when it closes any of its descriptors for the socket.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The program's own locks on the socket are cut short there. */
#define TENURE_LOCKS_FROM (INT64_C(1) << 62)
#define TENURE_LOCKED "the program locks it"

enum tenure_state {
	TENURE_JOINED,
	TENURE_TAKEN,	 /* a living process has bytes of the stream, and has been asked to stop */
	TENURE_STOOD_BY, /* and its peer can put them back in its place */
	TENURE_ORPHANED, /* one had some, and nobody seems left to put them back */
};

/* Makes this process a user of the stream, so that no other moves it. */
enum tenure_state tenure_join(int fd);
/* Takes the stream, unless another process uses it. */
bool tenure_take(int fd);
/* Renews that. False if another process wants it. */
bool tenure_keep(int fd);
/* Whether another process waits to join. */
bool tenure_is_wanted(int fd);
/* Says that all bytes are on TCP, or that the connection has been reset. */
void tenure_clear(int fd);
void tenure_leave(int fd);

/* Tells every later owner that the stream has carried bytes, which TCP's counts may not show. */
void tenure_note_beginning(int fd);
bool tenure_has_begun(int fd);
/* And that it must get no more marks. */
void tenure_discredit(int fd);
bool tenure_is_discredited(int fd);
/* And that the other end, which has not answered, may take an urgent byte at that offset for one.
 */
void tenure_note_doubt(int fd, uint64_t offset);
bool tenure_has_doubt(int fd, uint64_t offset);
/* Its last mark may yet come, at that offset. Any read steps over it, but a close would reset. */
void tenure_expect_stray(int fd, uint64_t offset);
void tenure_drop_stray(int fd);

/*
 * For the holder of a peer's socket, who can put the bytes back in the peer's place. The number
 * names the peer's present tenure, so that a late relief leaves its next one alone.
 */
int64_t tenure_stand_by(int fd);
void tenure_relieve(int fd, int64_t number);
bool tenure_is_stood_by(int fd);
bool tenure_is_held(int fd);

/* Whether there is a lock of the program's own, as there may be after an exec. */
bool tenure_finds_other_lock(int fd);

/* Around writing bytes back, which either end may do. */
void tenure_lock_writing(int fd);
void tenure_unlock_writing(int fd);
