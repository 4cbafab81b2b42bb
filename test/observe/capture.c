/* SPDX-License-Identifier: BSD-3-Clause */
/* libpcap reads back what the tap wrote. */
#include <criterion/criterion.h>
#include <errno.h>
#include <pcap/pcap.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "stack/base/log.h"
#include "stack/observe/monitor.h"
#include "test/observe/sink.h"

#define WRITERS 4
#define FRAMES_EACH 200

static char path[] = "/tmp/uroce-capture-XXXXXX";
static struct settings settings = {.capture = path};
static struct counters counters;
static struct sink sink;

static void start(void)
{
	close(mkstemp(path));
	sink_init(&sink);
	log_threshold = LOG_LEVEL_QUIET;
}

static void finish(void)
{
	unlink(path);
}

TestSuite(capture, .init = start, .fini = finish);

/* Every remainder of four, so that each amount of padding is written. */
static uint32_t length_of(uint32_t number)
{
	return SINK_FRAME - number % 4;
}

static void send_frames(uint32_t first, uint32_t count)
{
	struct link_tx *link = frame_monitor.wrap(&sink.link, &counters);

	for (uint32_t number = first; number < first + count; number++) {
		send_numbered(link, UINT32_MAX, SINK_FRAME);
		link->ops->cancel(link);
		send_numbered(link, number, length_of(number));
	}
	link->ops->flush(link, 0);
	link->ops->close(link);
}

/* Each writer's frames must be there in their order. */
static uint32_t count_frames(void)
{
	char error[PCAP_ERRBUF_SIZE];
	pcap_t *reader = pcap_open_offline(path, error);
	uint32_t seen[WRITERS] = {0};
	struct pcap_pkthdr *header;
	const uint8_t *frame;
	uint32_t total = 0;
	int result;

	cr_assert(reader, "%s", error);
	cr_assert_eq(pcap_datalink(reader), DLT_EN10MB);
	for (; (result = pcap_next_ex(reader, &header, &frame)) == 1; total++) {
		uint32_t number;

		memcpy(&number, frame, sizeof(number));
		cr_assert_lt(number, WRITERS * FRAMES_EACH);
		cr_assert_eq(number % FRAMES_EACH, seen[number / FRAMES_EACH]++);
		cr_assert_eq(header->caplen, length_of(number));
		cr_assert_lt(labs(header->ts.tv_sec - time(NULL)), 600);
	}
	cr_assert_eq(result, PCAP_ERROR_BREAK);
	pcap_close(reader);
	return total;
}

Test(capture, costs_nothing_when_it_is_off) {
	cr_assert_eq(monitor_start(&(struct settings){0}), 0);
	cr_assert_eq(frame_monitor.wrap(&sink.link, &counters), &sink.link);
}

Test(capture, shows_frames_before_their_faults) {
	settings.fault = (struct fault_settings){.enabled = true, .loss = 1};
	cr_assert_eq(monitor_start(&settings), 0);
	send_frames(0, FRAMES_EACH);
	cr_assert_eq(sink.count, 0);
	cr_assert_eq(count_frames(), FRAMES_EACH);
	cr_assert_eq(shared_counters.value[COUNTER_CAPTURED], FRAMES_EACH);
}

Test(capture, processes_share_a_file) {
	int status;

	cr_assert_eq(monitor_start(&settings), 0);
	for (uint32_t writer = 1; writer < WRITERS; writer++) {
		if (fork() != 0)
			continue;
		if (monitor_start(&settings) == 0)
			send_frames(writer * FRAMES_EACH, FRAMES_EACH);
		_exit(0);
	}
	send_frames(0, FRAMES_EACH);
	while (wait(&status) > 0)
		cr_assert_eq(status, 0);
	cr_assert_eq(count_frames(), WRITERS * FRAMES_EACH);
}

Test(capture, another_file_is_left_alone) {
	struct stat status;

	cr_assert_eq(truncate(path, 100), 0);
	cr_assert_eq(monitor_start(&settings), -EEXIST);
	cr_assert(stat(path, &status) == 0 && status.st_size == 100);
	cr_assert_eq(monitor_start(&(struct settings){.capture = "/nonexistent/file"}), -ENOENT);
}

Test(capture, a_full_disk_is_counted_and_traffic_goes_on) {
	struct rlimit before;

	cr_assert_eq(monitor_start(&settings), 0);
	signal(SIGXFSZ, SIG_IGN);
	getrlimit(RLIMIT_FSIZE, &before);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, before.rlim_max});
	send_frames(0, FRAMES_EACH);
	setrlimit(RLIMIT_FSIZE, &before);
	cr_assert_eq(sink.count, FRAMES_EACH);
	cr_assert_eq(shared_counters.value[COUNTER_CAPTURE_MISSED], FRAMES_EACH);
}
