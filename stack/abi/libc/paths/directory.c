/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Listing the view's directories. The caller gets a real DIR, so that a call which is not wrapped
 * here cannot crash, and a listing stands beside it.
 */
#include "stack/abi/libc/paths/wrapper.h"

#include <dirent.h>

#define LISTINGS_MAX 32

static struct listing {
	DIR *_Atomic stream; /* NULL if the slot is free */
	struct view_file directory;
	unsigned int position;
	bool has_stand_in; /* as the stream's descriptor */
	struct dirent entry;
} listings[LISTINGS_MAX];

static atomic_uint listings_open;

static struct listing *listing_of(const DIR *stream)
{
	if (likely(!load_relaxed(&listings_open)) || !stream)
		return NULL;
	for (struct listing *listing = listings; listing < listings + LISTINGS_MAX; listing++)
		if (load_relaxed(&listing->stream) == stream)
			return listing;
	return NULL;
}

static bool start_listing(DIR *stream, const struct view_file *directory, bool has_stand_in)
{
	for (struct listing *listing = listings; listing < listings + LISTINGS_MAX; listing++) {
		DIR *none = NULL;

		if (atomic_compare_exchange_strong(&listing->stream, &none, stream)) {
			listing->directory = *directory;
			listing->position = 0;
			listing->has_stand_in = has_stand_in;
			atomic_fetch_add(&listings_open, 1);
			return true;
		}
	}
	return false;
}

EXPORT DIR *opendir(const char *path)
{
	struct view_file file;

	if (!view_find(&path, &file))
		return NEXT(opendir)(path);
	if (file.error || !S_ISDIR(view_mode(&file))) {
		errno = file.error ? -file.error : ENOTDIR;
		return NULL;
	}
	/* Most callers never ask for the descriptor, and they need no place to write. */
	DIR *stream = NEXT(opendir)("/sys");

	if (!stream || start_listing(stream, &file, false))
		return stream;
	NEXT(closedir)(stream);
	errno = EMFILE;
	return NULL;
}

EXPORT DIR *fdopendir(int fd)
{
	DIR *stream = NEXT(fdopendir)(fd);
	struct view_file file;

	/* With no slot left, the directory looks empty: closing it would take the caller's `fd`. */
	if (stream && view_find_directory(fd, &file))
		start_listing(stream, &file, true);
	return stream;
}

EXPORT int dirfd(DIR *stream)
{
	struct listing *listing = listing_of(stream);
	int fd = NEXT(dirfd)(stream);

	if (!listing || listing->has_stand_in)
		return fd;
	int stand_in = view_open_directory(&listing->directory, O_CLOEXEC);

	if (stand_in < 0)
		return (int)result_of(stand_in);
	listing->has_stand_in = NEXT(dup3)(stand_in, fd, O_CLOEXEC) == fd;
	NEXT(close)(stand_in);
	return fd;
}

EXPORT struct dirent *readdir(DIR *stream)
{
	struct listing *listing = listing_of(stream);
	struct view_file file;

	if (!listing)
		return NEXT(readdir)(stream);
	struct dirent *entry = &listing->entry;
	int error = errno;
	bool found = view_next(&listing->directory, &listing->position, &file, entry->d_name);

	/* A changed errno would turn the end into a failure. */
	errno = error;
	if (!found)
		return NULL;
	entry->d_ino = view_inode(&file);
	entry->d_reclen = sizeof(*entry);
	entry->d_type = IFTODT(view_mode(&file));
	return entry;
}

EXPORT void rewinddir(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	if (listing)
		listing->position = 0;
	NEXT(rewinddir)(stream);
}

EXPORT int closedir(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	if (listing) {
		atomic_fetch_sub(&listings_open, 1);
		atomic_store(&listing->stream, NULL);
	}
	return NEXT(closedir)(stream);
}

TWIN(readdir64, readdir);
