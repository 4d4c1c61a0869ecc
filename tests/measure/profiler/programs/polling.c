/* 10 ms of spinning, then 20 ms of work between polls, by a clock of our own that no other load disturbs.
 * Linked with -rdynamic, so that the profiler reads that clock too. */
#include <mpi.h>
#include <time.h>

static long nanoseconds = 1000000;

int clock_gettime(clockid_t clock, struct timespec *time) {
    *time = (struct timespec){0, nanoseconds};
    return 0;
}

static void poll(int times, long gap) {
    for (int found; times--; nanoseconds += gap) MPI_Iprobe(0, 0, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE);
}

int main(void) {
    MPI_Init(0, 0);
    poll(100000, 100);
    poll(10000, 2000);
    return MPI_Finalize();
}
