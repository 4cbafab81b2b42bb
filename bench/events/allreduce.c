/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * MPI_Allreduce of one number, for a second. It prints operations a second, and all the ranks'
 * microseconds of CPU for each. bench/rows/sleeping.py builds it with mpicc.
 */
#include <mpi.h>
#include <stdio.h>
#include <time.h>

static double cpu_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* What is reduced is the time so far, so that all the ranks stop together. */
static double operations_a_second(double seconds, long *operations)
{
	double start = MPI_Wtime();
	double longest = 0;

	for (*operations = 0; longest < seconds; ++*operations) {
		double elapsed = MPI_Wtime() - start;

		MPI_Allreduce(&elapsed, &longest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
	}
	return (double)*operations / longest;
}

int main(int count, char **words)
{
	double cpu;
	double all_cpu;
	double rate;
	long operations;
	int rank;

	MPI_Init(&count, &words);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	operations_a_second(0.3, &operations);
	cpu = cpu_seconds();
	rate = operations_a_second(1, &operations);
	cpu = cpu_seconds() - cpu;
	MPI_Reduce(&cpu, &all_cpu, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
	if (!rank)
		printf("%.1f %.3f\n", rate, all_cpu * 1e6 / (double)operations);
	return MPI_Finalize();
}
