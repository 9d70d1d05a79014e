/* What the threads of a team signal with. A write publishes all the writer's earlier ones. */
#include <stddef.h>

static inline ptrdiff_t shared_get(ptrdiff_t *p) { return __atomic_load_n(p, __ATOMIC_ACQUIRE); }

static inline void shared_add(ptrdiff_t *p, ptrdiff_t n) {
    __atomic_fetch_add(p, n, __ATOMIC_RELEASE);
}

static inline ptrdiff_t shared_swap(ptrdiff_t *p, ptrdiff_t value) {
    return __atomic_exchange_n(p, value, __ATOMIC_ACQ_REL);
}

static inline int shared_change(ptrdiff_t *p, ptrdiff_t from, ptrdiff_t to) {
    return __atomic_compare_exchange_n(p, &from, to, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

/* Tells the core that this is a waiting loop, so that its other hardware thread may go first. */
static inline void spin_hint(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Cython's own `parallel` asks Python who has the GIL, and this thread is unknown to Python. */
static inline void on_each_thread(int threads, void (*work)(void *), void *argument) {
#pragma omp parallel num_threads(threads)
    work(argument);
}
