"""Finding how a number that differs between recordings follows from the sizes of tensors."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from hybridnet.host_memory import Array
from hybridnet.onnx.exporting.terms import Term, varies
from hybridnet.onnx.exporting.wires import InexactError, Size, Wire, as_float, length, node

_MOST_FACTORS = 4
_DIVISORS = range(2, 65)
_NO_FORMULA = "it uses a number that follows the size by no known formula"


class Formulas:
    """Writes numbers in terms of the sizes of a layer's bottoms."""

    def __init__(self, bottoms: Sequence[Term]) -> None:
        self._bottoms = bottoms
        self._length = functools.cache(length)

    def size(self, wanted: Sequence[int] | Array, *nearby: Term) -> Size:
        """Given its value in each recording. The sizes of the terms ``nearby`` may help."""
        wanted = np.asarray(wanted)
        if not varies(wanted):
            return int(wanted[0])
        products = list(self._products(nearby))
        for sizes, product in products:
            if (sizes == wanted).all():
                return product
        for sizes, product in products:
            if line := _line(sizes, wanted):
                return product * line[0] + line[1]
        for divisor, (sizes, product) in itertools.product(_DIVISORS, products):
            if len(set(sizes % divisor)) in (1, divisor):  # Or the place of the step is a guess.
                for lead in range(divisor):
                    if line := _line((sizes + lead) // divisor, wanted):
                        return (product + lead) / divisor * line[0] + line[1]
        raise InexactError(_NO_FORMULA)

    def factor(self, wanted: Array) -> Wire:
        """A float that is in proportion to a count of values, or to its inverse."""
        for sizes, product in self._products(()):
            for name, ratios in (("Div", wanted * sizes), ("Mul", wanted / sizes)):
                if np.allclose(ratios, ratios[0], rtol=2e-7, atol=0):
                    return node(name, float(ratios.mean()), as_float(node("Max", product, [1])))
        raise InexactError(_NO_FORMULA)

    def _products(self, nearby: Sequence[Term]) -> Iterator[tuple[Array, Wire]]:
        free: dict[bytes, tuple[Array, Wire]] = {}
        for term in (*nearby, *self._bottoms):
            for axis, sizes in enumerate(term.sizes):
                if varies(sizes):
                    free.setdefault(
                        sizes.tobytes(), (sizes, self._length(term.wire, term.place(axis)))
                    )
        for count in range(1, _MOST_FACTORS + 1):
            for factors in itertools.combinations(free.values(), count):
                counts, wires = zip(*factors, strict=True)
                yield np.prod(counts, 0), functools.reduce(operator.mul, wires)


def _line(x: Array, y: Array) -> tuple[int, int] | None:
    """Return a whole slope and an offset. Any two points are on a line, so it takes three."""
    if len(set(x)) < 3:
        return None
    first, last = x.argmin(), x.argmax()
    slope = int((y[last] - y[first]) // (x[last] - x[first]))
    offset = int(y[first] - slope * x[first])
    return (slope, offset) if (slope * x + offset == y).all() else None
