/* SPDX-License-Identifier: BSD-3-Clause */
/* An XRC domain's file, between processes. */
#include <fcntl.h>
#include <sys/resource.h>

#include "test/abi/verbs/probe.h"

RIG_SUITE(xrc_files);

static struct ibv_xrcd *open_domain(int fd, int flags)
{
	return ibv_open_xrcd(context,
			     &(struct ibv_xrcd_init_attr){
				     IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd, flags});
}

static int domain_file;

static void be_refused(void)
{
	refused(open_domain(domain_file, O_CREAT | O_EXCL), EEXIST);
	refused(open_domain(domain_file, O_CREAT), EOPNOTSUPP);
	refused(open_domain(domain_file, 0), EOPNOTSUPP);
	made(open_domain(fileno(made(tmpfile())), O_CREAT | O_EXCL));
}

static void take_and_end(void)
{
	made(open_domain(domain_file, O_CREAT | O_EXCL));
}

Test(xrc_files, a_second_process_is_refused_until_the_first_has_closed_or_ended) {
	domain_file = fileno(made(tmpfile()));
	struct ibv_xrcd *first = made(open_domain(domain_file, O_CREAT));

	succeeds(status_of_child(be_refused));
	succeeds(ibv_close_xrcd(first));
	succeeds(status_of_child(take_and_end));
	take_and_end();
}

Test(xrc_files, the_claim_needs_a_descriptor) {
	struct rlimit limit;

	domain_file = fileno(made(tmpfile()));
	succeeds(getrlimit(RLIMIT_NOFILE, &limit));
	succeeds(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}));
	refused(open_domain(domain_file, O_CREAT), EMFILE);
	succeeds(setrlimit(RLIMIT_NOFILE, &limit));
	take_and_end();
}
