/* SPDX-License-Identifier: BSD-3-Clause */
/* Verbs in a process that has left /proc behind, or run out of descriptors, or has an old kernel.
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stack/base/compiler.h"
#include "test/abi/verbs/probe.h"

#define PROCMAP_QUERY_REQUEST 0xc0686611

PROBE_SUITE(confinement);

/* Returns whether registration brought a page in. */
static bool check_registration(void)
{
	uint8_t *bytes = map_bytes(4 * page);
	unsigned char resident;

	succeeds(mprotect(bytes + page, page, PROT_READ));
	succeeds(munmap(bytes + 2 * page, page));
	refused(ibv_reg_mr(pd, bytes + page, 3 * page, 0), EFAULT);
	refused(ibv_reg_mr(pd, bytes + 8, page, ACCESS_ALL), EFAULT);
	made(ibv_reg_mr(pd, bytes + 8, page, IBV_ACCESS_REMOTE_READ));
	uint32_t key = region_over(bytes, page)->rkey;

	succeeds(mincore(bytes, page, &resident));
	reaches(bytes, key);
	succeeds(madvise(bytes, page, MADV_DONTNEED));
	misses(bytes, key);
	return resident & 1;
}

static void check_with_the_list(void)
{
	cr_assert_not(check_registration());
}

static void check_without_the_list(void)
{
	pair_create(&prober, &probed);
	cr_assert(check_registration());
}

static void check_in_a_jail(void)
{
	char jail[] = "/tmp/uroce-jail-XXXXXX";

	pair_create(&prober, &probed);
	succeeds(chdir(made(mkdtemp(jail))) || rmdir(jail) || chroot("."));
	check_with_the_list();
	succeeds(status_of_child(check_without_the_list));
}

Test(confinement, registration_works_after_chroot_and_in_a_child_made_there) {
	succeeds(status_of_child(check_in_a_jail));
}

static void *jail_from_thread(void *argument UNUSED)
{
	succeeds(status_of_child(check_in_a_jail));
	return NULL;
}

/* Before Linux 6.11, the list of mappings is only text. */
Test(confinement, registration_works_with_no_query_of_mappings) {
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PROCMAP_QUERY_REQUEST, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	uint8_t *shared =
		mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_t thread;

	succeeds(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	succeeds(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		       &(struct sock_fprog){ARRAY_SIZE(code), code}));
	check_with_the_list();
	uint32_t key = region_over(shared, page)->rkey;

	succeeds(madvise(shared, page, MADV_DONTNEED));
	reaches(shared, key);
	succeeds(pthread_create(&thread, NULL, jail_from_thread, NULL));
	succeeds(pthread_join(thread, NULL));
}

Test(confinement, with_no_descriptors_left_just_the_verbs_that_need_one_fail) {
	struct rlimit limit;

	succeeds(getrlimit(RLIMIT_NOFILE, &limit));
	succeeds(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}));
	refused(ibv_open_device(context->device), EMFILE);
	refused(ibv_create_comp_channel(context), EMFILE);
	check_with_the_list();
	succeeds(setrlimit(RLIMIT_NOFILE, &limit));
}
