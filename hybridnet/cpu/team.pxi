# The threads that help a caller with its run.
#
# Between parallel regions OpenMP's threads spin for milliseconds, and only the environment at the
# time of its loading, perhaps by another library, can change that. So a team stays in one region
# for life, and does its own waiting. Help is only offered: no run waits for a helper to turn up.

from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock,
    PyThread_start_new_thread, PyThread_type_lock,
)
from libc.stdlib cimport calloc, free
from posix.unistd cimport usleep

import os

cdef extern from "pythread.h" nogil:
    void PyThread_free_lock(PyThread_type_lock lock)  # Cython declares it as needing the GIL.

cdef extern from "team.h" nogil:
    Py_ssize_t shared_get(Py_ssize_t* p)
    void shared_add(Py_ssize_t* p, Py_ssize_t n)
    Py_ssize_t shared_swap(Py_ssize_t* p, Py_ssize_t value)
    bint shared_change(Py_ssize_t* p, Py_ssize_t old, Py_ssize_t new)
    void spin_hint()
    void on_each_thread(int threads, void (*work)(void*) noexcept nogil, void* argument)

cdef enum:  # In microseconds.
    PATIENCE = 500  # How long a thread spins before it sleeps: past the Python between two calls.
    CROWDED_PATIENCE = 5  # With more threads at work than cores, spinning holds up another one.
    NAP = 30

cdef enum:
    POLLS_PER_CLOCK_READING = 32

cdef enum:
    IDLE, ASLEEP, OFFERED, WORKING, DISMISSED

cdef struct Seat:
    Py_ssize_t state
    Run* run
    int patience
    PyThread_type_lock alarm  # Held, except to wake its sleeper.
    char spacing[128]  # Keeps two seats out of one pair of cache lines.

cdef struct Team:
    int size, cores
    Seat* seats  # The first is that of the region's own thread, whose place each caller takes.
    Team* next_idle

# The GIL guards these.
cdef Team* idle_teams = NULL
cdef int threads_at_work = 0


cdef bint spin_until(Py_ssize_t* count, Py_ssize_t least, int patience) noexcept nogil:
    """Return whether the count got there in time."""
    cdef double deadline = 0
    while True:
        for _ in range(POLLS_PER_CLOCK_READING):
            if shared_get(count) >= least:
                return True
            spin_hint()
        if deadline == 0:
            deadline = openmp.omp_get_wtime() + 1e-6 * patience
        elif openmp.omp_get_wtime() > deadline:
            return False


cdef void wait_until(Py_ssize_t* count, Py_ssize_t least, int patience) noexcept nogil:
    if not spin_until(count, least, patience):
        while shared_get(count) < least:
            usleep(NAP)


cdef void serve(void* seats) noexcept nogil:
    cdef int me = openmp.omp_get_thread_num()
    cdef Seat* seat = <Seat*>seats + me
    cdef Run* run
    while shared_get(&seat.state) != DISMISSED:
        if shared_change(&seat.state, OFFERED, WORKING):
            run = seat.run
            work_through(run, me, run.threads)
            shared_swap(&seat.state, IDLE)
            shared_add(&run.helpers_gone, 1)  # From here on the run may be no more.
        elif not spin_until(&seat.state, OFFERED, seat.patience):
            if shared_change(&seat.state, IDLE, ASLEEP):
                PyThread_acquire_lock(seat.alarm, WAIT_LOCK)


cdef void hold_region(void* argument) noexcept nogil:
    """The life of a team, on a thread of its own."""
    cdef Team* team = <Team*>argument
    cdef int i
    on_each_thread(team.size, serve, team.seats)
    for i in range(team.size):
        PyThread_free_lock(team.seats[i].alarm)
    free(team)


cdef inline void tell(Seat* seat, Py_ssize_t state) noexcept nogil:
    if shared_swap(&seat.state, state) == ASLEEP:
        PyThread_release_lock(seat.alarm)


cdef Team* new_team(int size) except NULL:
    cdef Team* team = <Team*>calloc(1, sizeof(Team) + size * sizeof(Seat))
    cdef int i
    if team == NULL:
        raise MemoryError
    team.size, team.cores, team.seats = size, openmp.omp_get_num_procs(), <Seat*>(team + 1)
    for i in range(size):
        team.seats[i].alarm = PyThread_allocate_lock()
        if team.seats[i].alarm == NULL:
            raise MemoryError
        PyThread_acquire_lock(team.seats[i].alarm, WAIT_LOCK)
    PyThread_start_new_thread(hold_region, team)  # If that fails, callers do all the work.
    return team


cdef Team* take_team(int size) except NULL:
    global idle_teams
    cdef Team* team = idle_teams
    cdef int i
    if team != NULL:
        idle_teams = team.next_idle
        if team.size >= size:
            return team
        for i in reversed(range(team.size)):  # The first seat's thread frees the team.
            tell(&team.seats[i], DISMISSED)
    return new_team(size)


cdef int run_with_team(Run* run) except -1:
    global idle_teams, threads_at_work
    cdef Team* team = take_team(run.threads)
    cdef int i, helpers = 0
    threads_at_work += run.threads
    run.patience = PATIENCE if threads_at_work <= team.cores else CROWDED_PATIENCE
    run.items_done = run.helpers_gone = 0
    with nogil:
        if run.started:  # A helper may do the whole first step before the caller gets to it.
            run.started[0] = openmp.omp_get_wtime()
        for i in range(1, run.threads):
            team.seats[i].run, team.seats[i].patience = run, run.patience
            tell(&team.seats[i], OFFERED)
        work_through(run, 0, run.threads)
        for i in range(1, run.threads):
            helpers += not shared_change(&team.seats[i].state, OFFERED, IDLE)
        wait_until(&run.helpers_gone, helpers, run.patience)
    threads_at_work -= run.threads
    team.next_idle, idle_teams = idle_teams, team
    return 0


def available_cores():
    """Go by this thread's affinity; or by the process's first, if OpenMP has bound the thread."""
    return openmp.omp_get_num_procs()


def forget_teams():
    global idle_teams, threads_at_work
    idle_teams, threads_at_work = NULL, 0


os.register_at_fork(after_in_child=forget_teams)  # No thread follows its process through a fork.
