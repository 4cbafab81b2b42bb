/* SPDX-License-Identifier: BSD-3-Clause */
#include "drivers/ethdev/memif.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_PATH "/run/memif.sock"

bool memif_is_server(const char *device)
{
	return strstr(device, ",role=server");
}

static struct sockaddr_un address_of(const char *device)
{
	const char *argument = strstr(device, ",socket=");
	const char *path = argument ? strchr(argument, '=') + 1 : DEFAULT_PATH;
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	snprintf(address.sun_path, sizeof(address.sun_path), "%.*s", (int)strcspn(path, ","), path);
	return address;
}

static bool find_socket_file(const char *device, struct sockaddr_un *address)
{
	struct stat file;

	*address = address_of(device);
	return !lstat(address->sun_path, &file) && S_ISSOCK(file.st_mode);
}

const char *memif_find_exposure(const char *device)
{
	struct sockaddr_un address = address_of(device);
	char *path = address.sun_path;
	struct stat folder;
	struct stat file;
	bool exists = !lstat(path, &file);

	if (strstr(device, ",socket-abstract=yes") || *path != '/')
		return "any user could be the far end of an abstract socket: give socket= a whole path, and drop socket-abstract=yes";
	if (stat(dirname(path), &folder) || faccessat(AT_FDCWD, path, R_OK | W_OK, AT_EACCESS))
		return "its socket needs a folder that this user may write: give one, as in socket=/run/user/1000/memif.sock";
	if (!(folder.st_mode & S_IWOTH))
		return NULL;
	if (!(folder.st_mode & S_ISVTX) || (exists && file.st_uid && file.st_uid != geteuid()))
		return "another user has its socket, or could replace it: give socket= a path in a folder of your own";
	return NULL;
}

bool memif_has_server(const char *device)
{
	struct sockaddr_un address;

	return find_socket_file(device, &address) && !memif_find_exposure(device);
}

bool memif_is_connected_by(const char *device, int fd)
{
	struct sockaddr_un name = {0};
	socklen_t length = sizeof(name);

	if (getpeername(fd, (struct sockaddr *)&name, &length))
		return false;
	length = sizeof(name);
	if (memif_is_server(device) && getsockname(fd, (struct sockaddr *)&name, &length))
		return false;
	return !strncmp(name.sun_path, address_of(device).sun_path, sizeof(name.sun_path));
}

void memif_restrict_socket(const char *device)
{
	struct sockaddr_un address = address_of(device);
	struct stat file;

	if (memif_is_server(device) && !stat(address.sun_path, &file))
		chmod(address.sun_path, file.st_mode & (S_IRWXU | S_IRWXG));
}

/* A datagram socket is refused by a live server for its type, so that server sees nothing. */
bool memif_find_stale_socket(const char *device, struct sockaddr_un *address)
{
	int fd = find_socket_file(device, address) ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)
						   : -1;
	bool stale;

	if (fd < 0)
		return false;
	stale = connect(fd, (struct sockaddr *)address, sizeof(*address)) && errno == ECONNREFUSED;
	close(fd);
	return stale;
}

void memif_remove_stale_socket(const char *device)
{
	struct sockaddr_un address;

	if (memif_is_server(device) && memif_find_stale_socket(device, &address))
		unlink(address.sun_path);
}

void memif_remove_socket(const char *device)
{
	struct sockaddr_un address;

	if (memif_is_server(device) && find_socket_file(device, &address))
		unlink(address.sun_path);
}
