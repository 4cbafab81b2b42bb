/* SPDX-License-Identifier: BSD-3-Clause */
/* A memif device's arguments, and the socket file that its server listens on. */
#pragma once

#include <stdbool.h>
#include <sys/un.h>

bool memif_is_server(const char *device);

/*
 * The far end of a memif link sees every frame, and the driver never asks who that is. So its
 * socket must be a file, which only we can have made and reach. Returns NULL, or the fault and its
 * fix.
 */
const char *memif_find_exposure(const char *device);

/* Whether such a file is there for a client to connect to. */
bool memif_has_server(const char *device);

/* Whether `fd` is either end of a connection through that file. */
bool memif_is_connected_by(const char *device, int fd);

/* Closes a server's new socket to other users, whatever the umask. */
void memif_restrict_socket(const char *device);

/* Whether its socket is a file on which nobody listens. */
bool memif_find_stale_socket(const char *device, struct sockaddr_un *address);

/* Removes the file unless a server still listens there. The driver cannot bind over a stale one. */
void memif_remove_stale_socket(const char *device);

/* Removes our own, for the process is ending. */
void memif_remove_socket(const char *device);
