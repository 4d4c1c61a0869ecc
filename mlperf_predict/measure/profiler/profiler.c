/* Counts and times the MPI calls of a program into which it is preloaded (LD_PRELOAD).
 *
 * The wrappers are in wrappers.h, which calls.py writes for one MPI. Each is exported as both MPI_X and
 * PMPI_X, because most Fortran bindings call the latter, and finds the real function with dlsym.
 * In MPI_Finalize, rank 0 writes one line for the whole job.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <mpi.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

/* The MPI library's own `function`. */
#define REAL(function) \
    ({ static void *_Atomic real; (__typeof__(&function))(real ?: (real = dlsym(RTLD_NEXT, #function))); })
#define ALSO_AS(name, function) __typeof__(function) name __attribute__((alias(#function)));

/* Clocks, in nanoseconds */

static _Thread_local int depth __attribute__((tls_model("initial-exec")));  /* MPI calls itself, too */
static atomic_int threads_in_mpi;
static _Atomic int64_t busy;  /* the time for which at least one thread was in MPI */
static _Atomic int64_t calls, bytes;
static int64_t initialised;
/* A rank that spins on MPI_Test waits, though half of that time passes between the calls. */
static _Atomic int64_t polled;  /* when MPI was last left, if by a poll */
enum { LONGEST_SPIN = 500 };

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static int64_t enter(void) {
    depth++;
    int first = threads_in_mpi++ == 0;
    int64_t start = now(), since = polled;
    if (first && start - since < LONGEST_SPIN) start = since;
    if (first) busy -= start;
    return start;
}

static int64_t leave(int64_t start, int is_poll) {
    int64_t end = now();
    atomic_store_explicit(&polled, is_poll ? end : 0, memory_order_relaxed);
    if (--threads_in_mpi == 0) busy += end;
    depth--;
    return end - start;
}

/* What the table of calls needs to work out bytes */

#define SUM(terms, term) ({ int64_t sum = 0; for (int i = terms; i-- > 0;) sum += term; sum; })

static int64_t size(int64_t count, MPI_Datatype type) {
    MPI_Count each = 0;
    if (count > 0) PMPI_Type_size_x(type, &each);  /* with no elements, the type may be null */
    return count * each;
}

static int rank_in(MPI_Comm comm) { int rank; PMPI_Comm_rank(comm, &rank); return rank; }
static int ranks_in(MPI_Comm comm) { int ranks; PMPI_Comm_size(comm, &ranks); return ranks; }
static int is_inter(MPI_Comm comm) { int inter; PMPI_Comm_test_inter(comm, &inter); return inter; }
static int is_root(int root, MPI_Comm comm) { return root == (is_inter(comm) ? MPI_ROOT : rank_in(comm)); }

static int receivers(MPI_Comm comm) {
    int ranks = ranks_in(comm);
    if (is_inter(comm)) PMPI_Comm_remote_size(comm, &ranks);
    return ranks;
}

static int neighbours(MPI_Comm comm) {
    int topology, in, out, weighted;
    PMPI_Topo_test(comm, &topology);
    if (topology == MPI_CART) return PMPI_Cartdim_get(comm, &out), 2 * out;
    if (topology == MPI_GRAPH) return PMPI_Graph_neighbors_count(comm, rank_in(comm), &out), out;
    return PMPI_Dist_graph_neighbors_count(comm, &in, &out, &weighted), out;
}

/* Persistent requests send at each start. A handle that is used again overwrites its entry. */

typedef struct { MPI_Request request; int64_t bytes; } Persistent;
static void *persistent;
static pthread_mutex_t persistent_lock = PTHREAD_MUTEX_INITIALIZER;

static int by_request(const void *a, const void *b) {
    uintptr_t x = (uintptr_t)((const Persistent *)a)->request, y = (uintptr_t)((const Persistent *)b)->request;
    return (x > y) - (x < y);
}

static Persistent *entry(MPI_Request request) {
    pthread_mutex_lock(&persistent_lock);
    Persistent key = {request, 0}, **node = tfind(&key, &persistent, by_request);
    Persistent *found = node ? *node : malloc(sizeof key);
    if (!node) *found = key, tsearch(found, &persistent, by_request);
    pthread_mutex_unlock(&persistent_lock);
    return found;
}

/* Open MPI may swap a request for another as it starts it, so the bytes must move to the new handle. */
static int64_t carry_over(int count, const MPI_Request *before, const MPI_Request *after) {
    return SUM(count, entry(after[i])->bytes = entry(before[i])->bytes);
}

/* The wrappers. `before` and `after` are statements, and the latter runs only if the call succeeds. */

#define WRAP(name, kind, is_poll, parameters, arguments, before, after) \
    int P##name parameters { \
        if (depth) return REAL(P##name) arguments; \
        int64_t start_ = enter(); \
        before; \
        int status_ = REAL(P##name) arguments; \
        if (status_ == MPI_SUCCESS) { after; } \
        time_in[kind] += leave(start_, is_poll); \
        return status_; \
    } \
    ALSO_AS(name, P##name)

#include "wrappers.h"  /* also KINDS, kind_names and time_in */

/* The start and the end */

static FILE *begin_record(void) {
    /* A job script may have redirected the program's own standard error. */
    FILE *record = fopen(getenv("MLPERF_PREDICT_STDERR") ?: "", "a") ?: fdopen(dup(STDERR_FILENO), "w") ?: stderr;
    fputs("\nmlperf-predict profile:", record);
    return record;
}

static void end_record(FILE *record) {
    fputs(" end\n", record);
    fclose(record);
}

/* The handles of two MPI libraries differ, so with both loaded the first call would crash. */
static void refuse_another_mpi(void) {
    void *first = NULL;
    for (struct link_map *object = _r_debug.r_map; object; object = object->l_next) {
        void *library = *object->l_name ? dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
        void *init = library ? dlsym(library, "PMPI_Get_version") : NULL;
        if (library) dlclose(library);
        if (init && first && init != first) {
            FILE *record = begin_record();
            fputs(" mpi_libraries=2", record);
            end_record(record);
            _exit(EXIT_FAILURE);
        }
        first = first ?: init;
    }
}

#define WRAP_INIT(name, parameters, arguments) \
    int P##name parameters { \
        refuse_another_mpi(); \
        depth++; \
        int status = REAL(P##name) arguments; \
        depth--; \
        initialised = now(); \
        return status; \
    } \
    ALSO_AS(name, P##name)

WRAP_INIT(MPI_Init, (int *argc, char ***argv), (argc, argv))
WRAP_INIT(MPI_Init_thread, (int *argc, char ***argv, int wanted, int *given), (argc, argv, wanted, given))

int PMPI_Finalize(void) {
    if (depth++) return REAL(PMPI_Finalize)();
    double elapsed = now() - initialised, computing = elapsed > busy ? elapsed - busy : 0;
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);

    struct { double elapsed, computing, memory; } largest, mine = {elapsed, computing, 1024.0 * usage.ru_maxrss};
    struct { double calls, bytes, busy, computing, in[KINDS]; } total, share = {calls, bytes, busy, computing};
    double in_calls = SUM(KINDS, time_in[i]);  /* above `busy` where threads overlap */
    for (int kind = 0; kind < KINDS && in_calls; kind++) share.in[kind] = time_in[kind] * share.busy / in_calls;
    PMPI_Reduce(&mine, &largest, sizeof mine / sizeof(double), MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    PMPI_Reduce(&share, &total, sizeof share / sizeof(double), MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);

    if (rank_in(MPI_COMM_WORLD) == 0) {
        FILE *record = begin_record();  /* whole numbers only, as the program may have set a decimal comma */
        fprintf(record, " ranks=%d max_elapsed=%.0f max_computing=%.0f max_memory=%.0f",
                ranks_in(MPI_COMM_WORLD), largest.elapsed, largest.computing, largest.memory);
        fprintf(record, " calls=%.0f bytes=%.0f computing=%.0f", total.calls, total.bytes, total.computing);
        for (int kind = 0; kind < KINDS; kind++)
            if (total.in[kind] > 0) fprintf(record, " %s=%.0f", kind_names[kind], total.in[kind]);
        end_record(record);
    }
    return REAL(PMPI_Finalize)();
}
ALSO_AS(MPI_Finalize, PMPI_Finalize)
