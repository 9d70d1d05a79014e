/* AddressSanitizer does not see masked loads and stores, so each first reads its last byte. */
#if defined(__x86_64__)
#include <immintrin.h>

#define REACH(p, bytes) (void)((const volatile char *)(p))[(bytes) - 1], (void)*(const volatile char *)(p)
#define IN_BITS(mask) __builtin_popcount(mask)
#define IN_LANES(mask) __builtin_popcount(_mm256_movemask_ps((__m256)(mask)))

#define _mm512_maskz_loadu_ps(m, p) (REACH(p, 4 * IN_BITS(m)), _mm512_maskz_loadu_ps(m, p))
#define _mm512_mask_storeu_ps(p, m, v) (REACH(p, 4 * IN_BITS(m)), _mm512_mask_storeu_ps(p, m, v))
#define _mm256_mask_storeu_epi16(p, m, v) (REACH(p, 2 * IN_BITS(m)), _mm256_mask_storeu_epi16(p, m, v))
#define _mm_mask_storeu_epi8(p, m, v) (REACH(p, IN_BITS(m)), _mm_mask_storeu_epi8(p, m, v))
#define _mm256_maskload_ps(p, m) (REACH(p, 4 * IN_LANES(m)), _mm256_maskload_ps(p, m))
#define _mm256_maskstore_ps(p, m, v) (REACH(p, 4 * IN_LANES(m)), _mm256_maskstore_ps(p, m, v))
#endif
