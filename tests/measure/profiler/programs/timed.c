/* timed MODE: planted times, memory and threads. Sleeping stands in for work, so a busy machine matters little. */
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank;

/* Rank 0's threads all wait for 0.4 s at once, and then each exchanges 500 messages. */
static void *exchange(void *tag) {
    int value = 0;
    if (rank) usleep(400000);
    for (int message = 0; message < 500; message++)
        if (rank) MPI_Send(&value, 1, MPI_INT, 0, (int)(long)tag, MPI_COMM_WORLD);
        else MPI_Recv(&value, 1, MPI_INT, 1, (int)(long)tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return NULL;
}

int main(int argc, char **argv) {
    int given;
    usleep(100000);  /* before MPI_Init, and so in neither time */
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &given);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(argv[1], "threads")) {
        pthread_t threads[3];
        for (long tag = 0; tag < 3; tag++) pthread_create(threads + tag, NULL, exchange, (void *)tag);
        for (int tag = 0; tag < 3; tag++) pthread_join(threads[tag], NULL);
    } else if (!strcmp(argv[1], "wait")) {  /* rank 0 computes for 0.2 + 0.4 s, and rank 1 for 1 s */
        usleep(rank ? 1000000 : 200000);
        MPI_Barrier(MPI_COMM_WORLD);
        if (!rank) usleep(400000);
    } else if (!strcmp(argv[1], "memory")) {
        volatile char *block = malloc(200 << 20);
        for (int byte = 0; rank && byte < 200 << 20; byte += 4096) block[byte] = 1;
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
