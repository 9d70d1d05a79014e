"""Plain aligned tables."""

from collections.abc import Sequence

from hybridnet.formats.names import one_line


def print_table(rows: Sequence[Sequence[str]], text_columns: int) -> None:
    """Print the first ``text_columns`` flush left, and the numbers after them flush right."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            cell.ljust(width) if column < text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print("  ".join(padded).rstrip())


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"
