"""The errors that bad input can cause. Missing or unwritable files raise the fitting OSError."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_LONGEST_HINTED = 200  # Comparing two names takes the square of their length.


class HybridnetError(Exception):
    """Base of every error that hybridnet raises about its input."""


class ModelError(HybridnetError, ValueError):
    """A net definition or a weights file cannot be used."""


class ShapeError(HybridnetError, ValueError):
    """Operands have shapes, types or sizes that do not fit."""


class ImageError(HybridnetError, ValueError):
    """A photo or an image array cannot be used."""


class DeviceError(HybridnetError, RuntimeError):
    """A device, instruction set or precision is not available."""


class TrainingError(HybridnetError, ArithmeticError):
    """Training has diverged."""


class UnknownNameError(HybridnetError, KeyError):
    """No blob or layer has the given name."""

    __str__ = HybridnetError.__str__  # KeyError would print the message in quotes.


@contextmanager
def allocating() -> Iterator[None]:
    """For memory that a library takes, in amounts that the input decides."""
    try:
        yield
    except MemoryError as error:
        raise ShapeError(f"There is not enough memory. {error}".strip()) from None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that names the nearest match; or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.casefold()[:_LONGEST_HINTED], by_folded, n=1)
    return f" Did you mean {by_folded[matches[0]]!r}?" if matches else ""
