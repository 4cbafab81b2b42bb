/* SPDX-License-Identifier: BSD-3-Clause */
/* An MPI job that checks puts, gets and accumulates, under fences and under locks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT (1 << 16)
#define ROUNDS 20

static int rank, ranks;
static long local[COUNT];

static void expect(const char *operation, long got, long wanted)
{
	if (got == wanted)
		return;
	fprintf(stderr, "rank %d: %s gave %ld, not %ld\n", rank, operation, got, wanted);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void put_and_get(MPI_Win window, const long *exposed, int count)
{
	int next = (rank + 1) % ranks;

	for (int i = 0; i < count; i++)
		local[i] = (long)next * count + i;
	MPI_Win_fence(0, window);
	MPI_Put(local, count, MPI_LONG, next, 0, count, MPI_LONG, window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	for (int i = 0; i < count; i++) {
		expect("put", exposed[i], (long)rank * count + i);
		local[i] = -1;
	}
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
	MPI_Get(local, count, MPI_LONG, next, 0, count, MPI_LONG, window);
	MPI_Win_unlock(next, window);
	for (int i = 0; i < count; i++)
		expect("get", local[i], (long)next * count + i);
	MPI_Barrier(MPI_COMM_WORLD);
}

/* Three counters at rank 0: one under an exclusive lock, and two that are added to. */
static void count_together(MPI_Win window)
{
	long one = 1;
	long seen[3];

	for (int round = 0; round < ROUNDS; round++) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
		MPI_Get(seen, 1, MPI_LONG, 0, COUNT, 1, MPI_LONG, window);
		MPI_Win_flush(0, window);
		seen[0]++;
		MPI_Put(seen, 1, MPI_LONG, 0, COUNT, 1, MPI_LONG, window);
		MPI_Win_unlock(0, window);

		MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
		MPI_Fetch_and_op(&one, seen, MPI_LONG, 0, COUNT + 1, MPI_SUM, window);
		MPI_Accumulate(&one, 1, MPI_LONG, 0, COUNT + 2, 1, MPI_LONG, MPI_SUM, window);
		MPI_Win_unlock(0, window);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_lock_all(0, window);
	MPI_Get(seen, 3, MPI_LONG, 0, COUNT, 3, MPI_LONG, window);
	MPI_Win_unlock_all(window);
	for (int i = 0; i < 3; i++)
		expect("counting", seen[i], (long)ROUNDS * ranks);
}

static void check(MPI_Win window, long *exposed)
{
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
	exposed[COUNT] = exposed[COUNT + 1] = exposed[COUNT + 2] = 0;
	MPI_Win_unlock(rank, window);
	for (int count = 1; count <= COUNT; count *= 16)
		put_and_get(window, exposed, count);
	count_together(window);
	MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
	static long own[COUNT + 3];
	long *allocated;
	MPI_Win window;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_Win_create(own, sizeof(own), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	check(window, own);
	MPI_Win_allocate(sizeof(own), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &allocated,
			 &window);
	check(window, allocated);
	printf("rank %d of %d agrees\n", rank, ranks);
	return MPI_Finalize();
}
