# Faulting in fresh memory ahead of its use.
#
# A huge page usually comes ten times as fast as its small ones. But it is several times slower if
# the kernel must compact memory first, or a virtual machine must get it back from its host. Only
# the clock tells, so huge pages are taken until one is slow.
#
# MADV_POPULATE_WRITE beats touching small pages, but holds up every other thread that maps memory.

from posix.mman cimport madvise

import mmap

cdef enum:
    SMALL_PAGE = 1 << 12  # Bytes.
    HUGE_PAGE = 1 << 21
    SLOW_HUGE_PAGE = 500  # Microseconds: a little less than its small pages take.

cdef int WANT_HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL)


cdef bint touch_quickly(char* page, bint as_huge) noexcept nogil:
    """Return whether it was quick. Adding zero atomically loses no other thread's write."""
    cdef double began = openmp.omp_get_wtime()
    cdef Py_ssize_t at
    if as_huge:
        madvise(page, HUGE_PAGE, WANT_HUGE_PAGES)
    for at from 0 <= at < HUGE_PAGE by SMALL_PAGE:
        shared_add(<Py_ssize_t*>(page + at), 0)
    return openmp.omp_get_wtime() - began < 1e-6 * SLOW_HUGE_PAGE


def fault_in(unsigned char[::1] memory, bint backwards, bint only_huge):
    """What lies outside whole huge pages is left alone."""
    cdef Py_ssize_t skipped = -<size_t>&memory[0] % HUGE_PAGE
    cdef Py_ssize_t i, page, pages = (memory.shape[0] - skipped) // HUGE_PAGE
    cdef bint as_huge = True
    with nogil:
        for i in range(pages):
            page = pages - 1 - i if backwards else i
            as_huge &= touch_quickly(<char*>&memory[skipped + page * HUGE_PAGE], as_huge)
            if only_huge and not as_huge:
                break
