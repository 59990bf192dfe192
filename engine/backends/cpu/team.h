// A thread's team of helpers, which take tasks as they are free.
//
// Nobody waits for a thread, only for a task that has begun. So a helper that the system keeps off its core costs
// little, and one that waits soon sleeps, and leaves its core to whichever thread is behind.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "vectors.h"

enum { MAX_THREADS = 256, SPIN_NANOSECONDS = 50000 };

typedef void Task(const void *job, int64_t index);

typedef struct Team Team;

typedef struct {
    // Its own run of tasks, the next in the high half and the end in the low. A run reads its weights in order.
    _Alignas(128) _Atomic uint64_t run;
    Team *team;
    pthread_t thread;
} Member;

struct Team {
    Task *task;
    const void *job;
    int wanted, size;
    _Atomic int64_t jobs, sleepers;
    _Atomic bool ended;
    _Alignas(128) _Atomic int64_t unfinished;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    Member members[MAX_THREADS];
};

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ll + now.tv_nsec;
}

// Waits until a counter is at `value`, or until it is not.
static void await(Team *team, _Atomic int64_t *counter, int64_t value, bool equal) {
    for (int64_t began = nanoseconds(); nanoseconds() - began < SPIN_NANOSECONDS;)
        if ((*counter == value) == equal) return;
    pthread_mutex_lock(&team->lock);
    team->sleepers++;
    while ((*counter == value) != equal) pthread_cond_wait(&team->changed, &team->lock);
    team->sleepers--;
    pthread_mutex_unlock(&team->lock);
}

static void wake(Team *team) {
    if (!team->sleepers) return;
    pthread_mutex_lock(&team->lock);
    pthread_mutex_unlock(&team->lock);
    pthread_cond_broadcast(&team->changed);
}

// Does its own run, and then the others'. The job is read only once a task is taken, since it then cannot change.
static void work(Team *team, int member) {
    int64_t done = 0;
    for (int turn = 0; turn < team->size; turn++) {
        _Atomic uint64_t *run = &team->members[(member + turn) % team->size].run;
        for (uint64_t seen = *run; seen >> 32 < (uint32_t)seen; seen = *run)
            if (atomic_compare_exchange_weak(run, &seen, seen + (1ull << 32))) {
                team->task(team->job, seen >> 32);
                done++;
            }
    }
    if (done && atomic_fetch_sub(&team->unfinished, done) == done && member) wake(team);
}

static void *help(void *given) {
    Member *member = given;
    Team *team = member->team;
    for (int64_t seen = 0; !team->ended;) {
        await(team, &team->jobs, seen, false);
        seen = team->jobs;
        work(team, member - team->members);
    }
    return NULL;
}

// Returns when the task has been done for every index below `count`.
static void share(Team *team, Task *task, const void *job, int64_t count) {
    if (!team || count < 2) {
        for (int64_t index = 0; index < count; index++) task(job, index);
        return;
    }
    team->task = task;
    team->job = job;
    team->unfinished = count;
    for (int member = 0; member < team->size; member++)
        team->members[member].run = (uint64_t)(count * member / team->size) << 32 | count * (member + 1) / team->size;
    team->jobs++;
    wake(team);
    work(team, 0);
    await(team, &team->unfinished, 0, true);
}

// Wakes the helpers for a pass. Linux may wake them on the caller's own core, where they would only take turns with
// it. So they wake elsewhere, and are then free to move again.
static void rouse(Team *team) {
#ifdef __linux__
    cpu_set_t all, others;
    if (!team || !team->sleepers || sched_getaffinity(0, sizeof(all), &all)) return;
    others = all;
    CPU_CLR(sched_getcpu(), &others);
    for (int member = 1; member < team->size; member++)
        pthread_setaffinity_np(team->members[member].thread, sizeof(others), &others);
    team->jobs++;
    wake(team);
    for (int member = 1; member < team->size; member++)
        pthread_setaffinity_np(team->members[member].thread, sizeof(all), &all);
#endif
}

static void disband(void *given) {
    Team *team = given;
    team->ended = true;
    team->jobs++;
    wake(team);
    for (int member = 1; member < team->size; member++) pthread_join(team->members[member].thread, NULL);
    free(team);
}

static pthread_key_t teams;

__attribute__((constructor)) static void make_teams(void) { pthread_key_create(&teams, disband); }

// Gives the calling thread's team, or NULL if it works alone. Its helpers have its priority, and end when it does.
static Team *team_of(int threads) {
    Team *team = pthread_getspecific(teams);
    if (team && team->wanted == threads) return team;
    if (team) disband(team);
    team = threads > 1 ? aligned_alloc(_Alignof(Team), sizeof(Team)) : NULL;
    pthread_setspecific(teams, team);
    if (!team) return NULL;
    *team = (Team){.wanted = threads, .size = 1,
                   .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    for (Member *member = team->members + 1; team->size < MIN(threads, MAX_THREADS); member++, team->size++) {
        member->team = team;
        if (pthread_create(&member->thread, NULL, help, member)) break;
    }
    return team;
}
