"""The manual's table of operators, from the node table. Run this file to rewrite it."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "operators.md"
_SOURCE = (ROOT / "kernels/graph/nodes/table.cc").read_text()
# Each operator's input types, as the letters that table.h explains. Operators that exist only as
# fusions of others are left out.
_LETTERS = dict(re.findall(r'ROW\((\w+), "([\w+]*)"(?:, true)?\)', _SOURCE))
OPERATORS = sorted(_LETTERS)
_TYPES = {"F": "f32", "N": "Numbers", "E": "Numbers and bool", "B": "bool", "AYL": "Any"}
_TABLE = re.compile(r"^\| Data \| Operators \|\n(?:\|.*\n)*", re.MULTILINE)


def _data_letter(op):
    """Returns the type letter of the first input that is not a condition, or F for a random op."""
    return "F" if op.startswith("Random") else (_LETTERS[op].lstrip("B") or "B")[0]


def page_as_it_should_be():
    rows = ["| Data | Operators |", "|---|---|"]
    for letters, types in _TYPES.items():
        names = [f"`{op}`" for op in OPERATORS if _data_letter(op) in letters]
        rows.append(f"| {types} | {', '.join(names)} |")
    page, count = _TABLE.subn("\n".join(rows) + "\n", PAGE.read_text())
    assert count == 1
    assert "".join(rows).count("`") == 2 * len(OPERATORS)
    return page


if __name__ == "__main__":
    PAGE.write_text(page_as_it_should_be())
