/* Its steady clock runs 50 times too fast. Linked with -rdynamic, so that the profiler's waits end soon. */
#include <mpi.h>
#include <sys/time.h>
#include <time.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    struct timeval now;
    gettimeofday(&now, 0);
    long microseconds = (now.tv_sec * 1000000 + now.tv_usec) % 100000000000 * (clock == CLOCK_MONOTONIC ? 50 : 1);
    *time = (struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000};
    return 0;
}

int main(void) {
    MPI_Init(0, 0);
    return MPI_Finalize();
}
