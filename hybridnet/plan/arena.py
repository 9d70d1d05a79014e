"""Placing a schedule's buffers in one stretch of memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from hybridnet.plan.views import ARENA, Buffer, Call, aligned

_BEYOND_CACHES = 2**21  # In floats.
_MOST_COMPARED = 512  # Bays. Comparing each with all others would take the square of their number.


@dataclass(eq=False)
class _Bay:
    """Buffers that are never needed at once share one, so the same lines stay in cache."""

    buffers: list[Buffer]
    first_use: int
    last_use: int = 0
    room: int = 0
    offset: int = 0

    def suits(self, size: int) -> bool:
        """No cache holds a large buffer, so it need not make a small one's bay large for ever."""
        return max(size, self.room) < _BEYOND_CACHES or self.room // 2 < size <= self.room

    @property
    def half(self) -> int:
        return aligned(self.room // 2 + 1)


def allocate(calls: Sequence[Call]) -> int:
    """Give the arena's buffers their offsets, and return its size."""
    placed: list[_Bay] = []
    size = 0
    for bay in sorted(_bays(calls), key=lambda bay: -bay.room):
        is_compared = len(placed) < _MOST_COMPARED
        bay.offset = 0 if is_compared else size
        for other in sorted(placed, key=lambda bay: bay.offset) if is_compared else ():
            meets = other.first_use <= bay.last_use and bay.first_use <= other.last_use
            if meets and other.offset < bay.offset + 2 * bay.half:
                bay.offset = max(bay.offset, other.offset + 2 * other.half)
        placed.append(bay)
        size = max(size, bay.offset + 2 * bay.half)
        # Centred, so that the thread that had the first half of one has the first half of the next.
        for buffer in bay.buffers:
            buffer.offset = bay.offset + bay.half - aligned(buffer.size // 2)
    return size


def _bays(calls: Sequence[Call]) -> list[_Bay]:
    last_use = {
        view.buffer: index
        for index, call in enumerate(calls)
        for view in (call.out, *call.operands)
        if view is not None and view.buffer.slot == ARENA
    }
    bays: list[_Bay] = []
    bay_of: dict[Buffer, _Bay] = {}
    for index, call in enumerate(calls):
        buffer, size = call.out.buffer, call.out.buffer.size
        if buffer.slot != ARENA or buffer in bay_of:
            continue
        if (donor := _overwritable(call)) is not None and last_use.get(donor) == index:
            bay = bay_of[donor]
        elif free := [x for x in bays[-_MOST_COMPARED:] if x.last_use < index and x.suits(size)]:
            bay = min(free, key=lambda bay: abs(math.log(bay.buffers[-1].size / size)))
        else:
            bays.append(bay := _Bay([], index))
        bay.buffers.append(buffer)
        bay.last_use, bay.room, bay_of[buffer] = last_use[buffer], max(bay.room, size), bay
    return bays


def _overwritable(call: Call) -> Buffer | None:
    """Return the buffer that the call's output could take over if nothing later read it."""
    assert call.value.op is not None
    index = call.value.op.overwrites
    view = None if index is None else call.operands[index]
    if view is None or view.shape != call.out.shape or not view.is_dense:
        return None
    whole = view.size == view.buffer.size == call.out.buffer.size
    readers = sum(other is not None and other.buffer is view.buffer for other in call.operands)
    return view.buffer if whole and readers == 1 else None
