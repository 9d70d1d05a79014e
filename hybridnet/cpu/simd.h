/* What the kernels need and Cython cannot spell: a vector type, and a few primitives for threads.
 * This is the only file that knows an instruction set. It needs GCC or Clang. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#if defined(__APPLE__)
#include <sys/sysctl.h>
#else
#include <sys/auxv.h>
#endif
#endif

/* A register tile holds ACCUMULATORS vectors, at most PANEL_VECTORS to a row. */
#if defined(BUILD_avx512)
enum { LANES = 16, ACCUMULATORS = 24, PANEL_VECTORS = 4 };
#define EACH_PAIR(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#elif defined(BUILD_avx2)
enum { LANES = 8, ACCUMULATORS = 12, PANEL_VECTORS = 2 };
#define EACH_PAIR(f) f(0), f(1), f(2), f(3)
#elif defined(BUILD_neon)
enum { LANES = 4, ACCUMULATORS = 24, PANEL_VECTORS = 4 };
#define EACH_PAIR(f) f(0), f(1)
#else
enum { LANES = 4, ACCUMULATORS = 12, PANEL_VECTORS = 2 };
#define EACH_PAIR(f) f(0), f(1)
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef float unaligned_vec __attribute__((vector_size(4 * LANES), aligned(4)));

#define INLINE static inline __attribute__((always_inline))

INLINE vec vsplat(float x) { return x - (vec){0}; }
INLINE vec vload(const float *p) { return *(const unaligned_vec *)p; }
INLINE void vstore(float *p, vec v) { *(unaligned_vec *)p = v; }
INLINE ivec vbits(vec v) { return (ivec)v; }
INLINE vec vfrom_bits(ivec v) { return (vec)v; }

#define LANE_PAIR(i) 2 * i, 2 * i + 1
#define LOW_PAIR(i) i, i + LANES
#define HIGH_PAIR(i) i + LANES / 2, i + LANES / 2 + LANES
#if defined(__clang__)
#define SHUFFLE(a, b, pair) __builtin_shufflevector(a, b, EACH_PAIR(pair))
#else
#define SHUFFLE(a, b, pair) __builtin_shuffle(a, b, (ivec){EACH_PAIR(pair)})
#endif

/* 0, 1, 2, ... */
INLINE vec vlane_numbers(void) { return (vec){EACH_PAIR(LANE_PAIR)}; }
INLINE ivec vlane_indices(void) { return (ivec){EACH_PAIR(LANE_PAIR)}; }
/* a[lanes[0]], a[lanes[1]], ... */
INLINE vec vpick(vec a, ivec lanes) {
#if defined(__aarch64__)
    return (vec)vqtbl1q_u8((uint8x16_t)a, (uint8x16_t)((uvec)lanes * 0x04040404 + 0x03020100));
#elif defined(__clang__)
    vec picked = a;
    for (int i = 0; i < LANES; i++) picked[i] = a[lanes[i]];
    return picked;
#else
    return __builtin_shuffle(a, lanes);
#endif
}
/* a0 b0 a1 b1 ..., from the lower or the upper halves. */
INLINE vec vzip_low(vec a, vec b) { return SHUFFLE(a, b, LOW_PAIR); }
INLINE vec vzip_high(vec a, vec b) { return SHUFFLE(a, b, HIGH_PAIR); }
/* a < b ? yes : no, lane by lane. */
INLINE vec vif_less(vec a, vec b, vec yes, vec no) {
    ivec less = a < b;
    return (vec)((less & (ivec)yes) | (~less & (ivec)no));
}

/* vmax and vmin give their second operand when either is NaN.
 * vnonzero_lanes has bit i set if any bit of lane i is.
 * vload_n and vstore_n touch the first min(n, LANES) floats, n >= 1; other lanes load as zero. */
#if defined(BUILD_avx512)
INLINE vec vmax(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec vmin(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE vec vsqrt(vec a) { return _mm512_sqrt_ps(a); }
INLINE uint64_t vnonzero_lanes(ivec a) { return _mm512_test_epi32_mask((__m512i)a, (__m512i)a); }
INLINE vec load_part(const float *p, int n) { return _mm512_maskz_loadu_ps((1u << n) - 1, p); }
INLINE void store_part(float *p, vec v, int n) { _mm512_mask_storeu_ps(p, (1u << n) - 1, v); }
#elif defined(BUILD_avx2)
INLINE vec vmax(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec vmin(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE vec vsqrt(vec a) { return _mm256_sqrt_ps(a); }
INLINE uint64_t vnonzero_lanes(ivec a) { return _mm256_movemask_ps((vec)(a != 0)); }
INLINE __m256i first_lanes(int n) { return (__m256i)(vlane_indices() < n); }
INLINE vec load_part(const float *p, int n) { return _mm256_maskload_ps(p, first_lanes(n)); }
INLINE void store_part(float *p, vec v, int n) { _mm256_maskstore_ps(p, first_lanes(n), v); }
#else
#if defined(__x86_64__)
INLINE vec vmax(vec a, vec b) { return _mm_max_ps(a, b); }
INLINE vec vmin(vec a, vec b) { return _mm_min_ps(a, b); }
INLINE vec vsqrt(vec a) { return _mm_sqrt_ps(a); }
#else
INLINE vec vmax(vec a, vec b) { return vif_less(b, a, a, b); }
INLINE vec vmin(vec a, vec b) { return vif_less(a, b, a, b); }
INLINE vec vsqrt(vec a) {
    for (int i = 0; i < LANES; i++) a[i] = __builtin_sqrtf(a[i]);
    return a;
}
#endif
INLINE uint64_t vnonzero_lanes(ivec a) {
    ivec bits = (a != 0) & (ivec){1, 2, 4, 8};
#if defined(__aarch64__)
    return vaddvq_u32((uint32x4_t)bits);
#else
    return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}
INLINE vec load_part(const float *p, int n) { return (vec){p[0], n > 1 ? p[1] : 0, n > 2 ? p[2] : 0}; }
INLINE void store_part(float *p, vec v, int n) {
    p[0] = v[0];
    if (n > 1) p[1] = v[1];
    if (n > 2) p[2] = v[2];
}
#endif

INLINE vec vload_n(const float *p, ptrdiff_t n) { return n >= LANES ? vload(p) : load_part(p, n); }
INLINE void vstore_n(float *p, vec v, ptrdiff_t n) { n >= LANES ? vstore(p, v) : store_part(p, v, n); }

/* Narrow numbers. A lane holds a word of two bf16 values or four bytes, and a dot product adds the
 * products within each word to that lane's sum: of floats, or of integers for unsigned by signed
 * bytes. Its `a` has the same word in every lane.
 * The instructions are optional, so they are written out here and asked for at run time.
 * vload_* widen LANES values. vstore_* narrow the first min(n, LANES), which fill whole words: to the
 * nearest bf16, or to their low bytes. */
#if defined(__x86_64__)
#define DOT(instruction) __asm__(instruction " %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b)); return sums
INLINE int has_newer_feature(int bit) {
    unsigned features, rest;
    return __get_cpuid_count(7, 1, &features, &rest, &rest, &rest) && features >> bit & 1;
}
#elif defined(BUILD_neon)
/* This lets the assembler take them, while the compiler keeps to its own flags. It lasts for the rest
 * of the file, so it also allows what a user's -mcpu may make the compiler write. */
#define OPTIONAL ".arch armv8.6-a+sve2+sha3\n"
#define DOT(instruction) __asm__(OPTIONAL instruction : "+w"(sums) : "w"(a[0]), "w"(b)); return sums
#if defined(__APPLE__)
INLINE int is_set(const char *name) {
    int value = 0;
    return sysctlbyname(name, &value, &(size_t){sizeof value}, NULL, 0) == 0 && value;
}
#define HAS_FEATURE(name, linux_bit) is_set("hw.optional.arm." name)
#else
#define HAS_FEATURE(name, linux_bit) (getauxval(AT_HWCAP2) >> linux_bit & 1)
#endif
#endif

#if defined(BUILD_avx512)
enum { BUILDS_BF16 = 1 };
INLINE int runs_bf16(void) { return has_newer_feature(5); }
INLINE vec vdot_bf16(vec sums, vec a, vec b) { DOT("vdpbf16ps"); }
INLINE vec vload_bf16(const void *p) { return (vec)((uvec)_mm512_cvtepu16_epi32(_mm256_loadu_si256(p)) << 16); }
INLINE void vstore_bf16(void *p, vec v, ptrdiff_t n) {
    __m256i halves;
    __asm__("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(v));
    n >= LANES ? _mm256_storeu_si256(p, halves) : _mm256_mask_storeu_epi16(p, (1u << n) - 1, halves);
}
#elif defined(BUILD_neon)
enum { BUILDS_BF16 = 1 };
INLINE int runs_bf16(void) { return HAS_FEATURE("FEAT_BF16", 14); }
INLINE vec vdot_bf16(vec sums, vec a, vec b) { DOT("bfdot %0.4s, %2.8h, %1.2h[0]"); }
INLINE vec vload_bf16(const void *p) { return (vec)vshll_n_u16(vreinterpret_u16_u8(vld1_u8(p)), 16); }
INLINE void vstore_bf16(void *p, vec v, ptrdiff_t n) {
    uint16x4_t halves;
    __asm__(OPTIONAL "bfcvtn %0.4h, %1.4s" : "=w"(halves) : "w"(v));
    n > 2 ? memcpy(p, &halves, 8) : memcpy(p, &halves, 4);
}
#else
enum { BUILDS_BF16 = 0 };
INLINE int runs_bf16(void) { return 0; }
INLINE vec vdot_bf16(vec sums, vec a, vec b) { __builtin_trap(); }
INLINE vec vload_bf16(const void *p) { __builtin_trap(); }
INLINE void vstore_bf16(void *p, vec v, ptrdiff_t n) { __builtin_trap(); }
#endif

#if defined(BUILD_avx512)
enum { BUILDS_INT8 = 1 };
INLINE int runs_int8(void) { return __builtin_cpu_supports("avx512vnni") != 0; }
INLINE vec vdot_int8(vec sums, vec a, vec b) { DOT("vpdpbusd"); }
INLINE ivec vload_bytes(const void *p) { return (ivec)_mm512_cvtepi8_epi32(_mm_loadu_si128(p)); }
INLINE void vstore_bytes(void *p, ivec v, ptrdiff_t n) {
    __m128i bytes = _mm512_cvtepi32_epi8((__m512i)v);
    n >= LANES ? _mm_storeu_si128(p, bytes) : _mm_mask_storeu_epi8(p, (1u << n) - 1, bytes);
}
#elif defined(BUILD_avx2)
enum { BUILDS_INT8 = 1 };
INLINE int runs_int8(void) { return has_newer_feature(4); }
INLINE vec vdot_int8(vec sums, vec a, vec b) { DOT("%{vex%} vpdpbusd"); }
INLINE ivec vload_bytes(const void *p) { return (ivec)_mm256_cvtepi8_epi32(_mm_loadl_epi64(p)); }
INLINE void vstore_bytes(void *p, ivec v, ptrdiff_t n) {
    ivec words = (ivec)_mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0C080400));
    int32_t pair[2] = {words[0], words[4]};
    n > 4 ? memcpy(p, pair, 8) : memcpy(p, pair, 4);
}
#elif defined(BUILD_neon)
enum { BUILDS_INT8 = 1 };
INLINE int runs_int8(void) { return HAS_FEATURE("FEAT_I8MM", 13); }
INLINE vec vdot_int8(vec sums, vec a, vec b) { DOT("sudot %0.4s, %2.16b, %1.4b[0]"); }
INLINE ivec vload_bytes(const void *p) {
    int32_t word;
    memcpy(&word, p, sizeof word);
    return (ivec)vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)vdup_n_s32(word))));
}
INLINE void vstore_bytes(void *p, ivec v, ptrdiff_t n) {
    uint8x8_t bytes = vqtbl1_u8((uint8x16_t)v, (uint8x8_t){0, 4, 8, 12});
    memcpy(p, &bytes, 4);
}
#else
enum { BUILDS_INT8 = 0 };
INLINE int runs_int8(void) { return 0; }
INLINE vec vdot_int8(vec sums, vec a, vec b) { __builtin_trap(); }
INLINE ivec vload_bytes(const void *p) { __builtin_trap(); }
INLINE void vstore_bytes(void *p, ivec v, ptrdiff_t n) { __builtin_trap(); }
#endif

INLINE vec vfrom_integers(ivec v) { return __builtin_convertvector(v, vec); }
/* Unlike vsplat it does no arithmetic, which might change a word that is not a float. */
INLINE vec vsplat_word(const float *p) {
#if defined(__aarch64__)
    /* As a float, the products take it straight from its lane. Volatile, or else GCC loads all of a
     * tile's rows first and spills sums to make room. */
    float word;
    __asm__ volatile("ldr %s0, %1" : "=w"(word) : "m"(*p));
    return (vec){word, word, word, word};
#else
    int32_t word;
    memcpy(&word, p, sizeof word);
    return (vec)(word - (ivec){0});
#endif
}

INLINE ptrdiff_t lowest_bit(uint64_t bits) { return __builtin_ctzll(bits); }
INLINE ptrdiff_t count_bits(uint64_t bits) { return __builtin_popcountll(bits); }

/* Hints, safe on any address. */
INLINE void prefetch_l1(const void *p) { __builtin_prefetch(p, 0, 3); }
INLINE void prefetch_l2(const void *p) { __builtin_prefetch(p, 0, 2); }

INLINE ptrdiff_t atomic_peek(ptrdiff_t *p) { return __atomic_load_n(p, __ATOMIC_RELAXED); }
INLINE ptrdiff_t atomic_take(ptrdiff_t *p) { return __atomic_fetch_add(p, 1, __ATOMIC_RELAXED); }

/* The thread's floating-point mode, and the bits in it that make denormals zero. */
#if defined(__x86_64__)
enum { FLUSH_DENORMALS = 0x8040 };
INLINE uint64_t get_float_mode(void) { return _mm_getcsr(); }
INLINE void set_float_mode(uint64_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
enum { FLUSH_DENORMALS = 1 << 24 };
INLINE uint64_t get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
INLINE void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
enum { FLUSH_DENORMALS = 0 };
INLINE uint64_t get_float_mode(void) { return 0; }
INLINE void set_float_mode(uint64_t mode) {}
#endif

/* The builds that this CPU and its operating system can run, narrowest first. */
INLINE const char *runnable_builds(void) {
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi")) return "baseline";
    int wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
    return wide ? "baseline avx2 avx512" : "baseline avx2";
#elif defined(__aarch64__)
    return "baseline neon";
#else
    return "baseline";
#endif
}
