/* SPDX-License-Identifier: BSD-3-Clause */
/* Prints what glob() and scandir() find for its arguments, and opens a library of its RUNPATH. */
#include <dirent.h>
#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **words)
{
	struct dirent **entries;
	glob_t paths;
	int found;

	if (count != 4 || glob(words[1], GLOB_MARK, NULL, &paths))
		return 1;
	for (size_t i = 0; i < paths.gl_pathc; i++)
		puts(paths.gl_pathv[i]);
	globfree(&paths);

	found = scandir(words[2], &entries, NULL, alphasort);
	if (found < 0)
		return 1;
	for (int i = 0; i < found; i++) {
		puts(entries[i]->d_name);
		free(entries[i]);
	}
	free(entries);
	return !dlopen(words[3], RTLD_NOW);
}
