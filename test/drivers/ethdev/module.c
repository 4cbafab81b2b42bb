/* SPDX-License-Identifier: BSD-3-Clause */
#include "test/drivers/ethdev/module.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "stack/mem/guard.h"

const struct ethdev_ops *ops;
struct link_tx *tx;
struct link_rx *rx;

void module_open(const char *device)
{
	const struct ethdev_request request = {.kind = ETHDEV_VDEV,
					       .name = device,
					       .queues = 1,
					       .numa_node = -1,
					       .guard = guarded_call};
	void *module = dlopen(MODULE_FOLDER "/" ETHDEV_MODULE, RTLD_NOW);
	static struct ethdev_port port;

	ops = module ? dlsym(module, ETHDEV_SYMBOL) : NULL;
	if (!ops || ops->open(&request, &port)) {
		fprintf(stderr, "%s\n", ops ? ops->explain() : dlerror());
		abort();
	}
	tx = port.senders[0];
	rx = port.receivers[0];
}
