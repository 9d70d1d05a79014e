import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from hybridnet.graph import Op, leaf


def test_threads_that_record_one_expression_at_once_get_one_value():
    both = Barrier(2, timeout=60)

    def shape_once_both_have_missed(shape):
        both.wait()
        return shape

    with ThreadPoolExecutor(2) as threads:
        op = Op("slow", lambda x: x, shape_once_both_have_missed)
        first, second = threads.map(op, [leaf("x", (1,))] * 2)
    assert first is second


def test_a_value_is_forgotten_with_its_last_holder():
    op, known = Op("same", lambda x: x, lambda shape: shape), leaf("kept", (1,))
    gone = weakref.ref(x := leaf("dropped", (1,)))
    for _ in range(100_000):  # Freeing so long a chain must not overflow the stack.
        x = op(x)
    del x
    assert gone() is None and leaf("kept", (1,)) is known
