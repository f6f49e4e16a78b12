"""Numbers and tables, as every report writes them."""

import math
from collections.abc import Iterable
from pathlib import Path

Row = dict[str, str]  # Cells by their column's heading.


def microseconds(seconds: float) -> str:
    """To three significant digits, or to the microsecond."""
    value = seconds * 1e6
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def ratio(value: float) -> str:
    """Rounded down, so that no loss prints as 1.00x."""
    return f"{math.floor(value * 100 + 1e-9) / 100:.2f}x"


def tables(rows: Iterable[Row]) -> str:
    """Rows whose first heading is the same share a table, which has every column that they name."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(next(iter(row)), []).append(row)
    texts = []
    for group in groups.values():
        header = {heading: heading for row in group for heading in row}
        lines = [f"| {' | '.join(row.get(h, '') for h in header)} |" for row in [header, *group]]
        texts.append("\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]))
    return paragraphs(*texts)


def publish(folder: Path, *parts: str) -> None:
    """Prints a report, and writes it to the folder."""
    print(text := paragraphs(*parts))
    (folder / "report.md").write_text(f"{text}\n")


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
