/* timed MODE: planted times, memory and threads. Sleeping stands in for work. A busy machine stretches a
 * sleep, so each rank prints how long it really worked and waited. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TIMED(seconds, statement) (seconds -= MPI_Wtime(), statement, seconds += MPI_Wtime())

static int rank;
static double began[3], ended[3];  /* each thread's messages */

/* Rank 0's threads all wait for 0.4 s at once, and then each exchanges 500 messages. */
static void *exchange(void *tag) {
    int value = 0;
    if (rank) usleep(400000);
    began[(long)tag] = MPI_Wtime();
    for (int message = 0; message < 500; message++)
        if (rank) MPI_Send(&value, 1, MPI_INT, 0, (int)(long)tag, MPI_COMM_WORLD);
        else MPI_Recv(&value, 1, MPI_INT, 1, (int)(long)tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    ended[(long)tag] = MPI_Wtime();
    return NULL;
}

int main(int argc, char **argv) {
    int given;
    double worked = 0, waited = 0;
    usleep(100000);  /* before MPI_Init, and so in neither time */
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &given);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(argv[1], "threads")) {
        pthread_t threads[3];
        for (long tag = 0; tag < 3; tag++) pthread_create(threads + tag, NULL, exchange, (void *)tag);
        for (int tag = 0; tag < 3; tag++) pthread_join(threads[tag], NULL);
        for (int last = 0; last < 3 && !rank; last++)
            for (int first = 0; first < 3; first++)
                if (ended[last] - began[first] > waited) waited = ended[last] - began[first];
    } else if (!strcmp(argv[1], "wait")) {  /* rank 0 computes for 0.2 + 0.4 s, and rank 1 for 1 s */
        TIMED(worked, usleep(rank ? 1000000 : 200000));
        TIMED(waited, MPI_Barrier(MPI_COMM_WORLD));
        if (!rank) TIMED(worked, usleep(400000));
    } else if (!strcmp(argv[1], "memory")) {
        volatile char *block = malloc(200 << 20);
        for (int byte = 0; rank && byte < 200 << 20; byte += 4096) block[byte] = 1;
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
    printf("%f %f\n", worked, waited);
}
