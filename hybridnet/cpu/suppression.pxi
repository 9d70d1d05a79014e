# Greedy non-maximum suppression. It is sequential, so it runs on the host for every device.

cdef inline float box_area(const float* box) noexcept nogil:
    return (box[2] - box[0]) * (box[3] - box[1]) if box[2] >= box[0] and box[3] >= box[1] else 0


cdef inline float overlap(const float* a, const float* b) noexcept nogil:
    """Intersection over union."""
    cdef float width = min(a[2], b[2]) - max(a[0], b[0])
    cdef float height = min(a[3], b[3]) - max(a[1], b[1])
    if width <= 0 or height <= 0:
        return 0
    return width * height / (box_area(a) + box_area(b) - width * height)


def suppress(const float[:, ::1] boxes, float threshold, float decay, Py_ssize_t[::1] kept):
    """Write the indices of the surviving boxes, given best first, to ``kept``; return how many.

    It stops when that is full. Each survivor multiplies a threshold that is still above one half
    by ``decay``.
    """
    cdef Py_ssize_t candidate, i, count = 0
    if boxes.shape[1] != 4:
        raise ValueError("expected rows of four coordinates")
    with nogil:
        for candidate in range(boxes.shape[0]):
            if count == kept.shape[0]:
                break
            for i in range(count):
                if overlap(&boxes[candidate, 0], &boxes[kept[i], 0]) > threshold:
                    break
            else:
                kept[count] = candidate
                count += 1
                if decay < 1 and threshold > 0.5:
                    threshold *= decay
    return count
