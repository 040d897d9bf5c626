"""Escapes CSV cells that a spreadsheet would run as formulas."""

import pyarrow as pa
import pyarrow.compute as pc


def escape_formulas(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Puts a quote mark before each cell that starts like a formula. A number such as -7 is unchanged."""
    formula = pc.match_substring_regex(cells, r"^([\t\r]|\s*[=+\-@])")
    number = pc.match_substring_regex(cells, r"^[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$")
    escaped = pc.binary_join_element_wise(pa.scalar("'", cells.type), cells, pa.scalar("", cells.type))
    return pc.if_else(pc.and_not(formula, number), escaped, cells)
