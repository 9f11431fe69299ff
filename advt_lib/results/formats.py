"""Formatting tables as CSV, Markdown, LaTeX and plain text.

Users choose the names of datasets and denoisers, so each format escapes its special characters.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd
from tabulate import tabulate

from advt_lib import leaderboard
from advt_lib.evaluation.attackers import ATTACKERS

_RECHECK_COLUMN = "full white-box"
_ACCURACY_COLUMNS = ("clean", *ATTACKERS, _RECHECK_COLUMN, "certified")
_HEADER = ("source", "defense", "n", "folds", *_ACCURACY_COLUMNS, "rank", "ms/image", "note")
_CAPTION = (
    "Accuracy in %: the mean over folds, ± their standard deviation, and the mean of the folds' "
    "95% confidence intervals. n is the number of test images in one fold. unaware is the "
    "paper's protocol, and unaware-strongest the same attacker's strongest attack. q: quick mode, "
    "which can only overstate accuracy. Notes compare by a paired test at the 5% level, on the "
    "folds that have both defenses. A rank goes only to a full white-box accuracy above 0 of a "
    "deterministic defense with gradients and without an optimization loop, among RobustBench's "
    "entries of "
    f"{leaderboard.SNAPSHOT_DATE} for the same dataset and threat."
)
_FORMULA_PREFIXES = ("=", "+", "-", "@")
_LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "∞": r"$\infty$",
    '"': "''",
} | {character: f"\\{character}" for character in "&%$#_{}"}


def format_csv(table: pd.DataFrame) -> str:
    """Format a table as CSV, without its index.

    Args:
        table: Any table.

    Returns:
        The CSV text. A string that a spreadsheet would evaluate as a formula gets a leading `'`.
    """
    escaped_columns = table.select_dtypes(exclude="number").map(_escape_csv_cell)
    return table.assign(**escaped_columns).to_csv(index=False, lineterminator="\n")


def unescape_csv_cell(cell: str) -> str:
    """Return `cell` without the leading `'` that escapes a spreadsheet formula."""
    return re.sub(r"^'(?=[=+@-])", "", cell)


def format_text(comparison: pd.DataFrame) -> str:
    """Format a comparison as plain text.

    Args:
        comparison: The result of `advt_lib.results.comparison.comparison`.

    Returns:
        A table for each dataset and threat, followed by a caption.
    """
    return _format_comparison(comparison, "simple", "{}", str)


def markdown(comparison: pd.DataFrame) -> str:
    """Format a comparison as GitHub-flavored Markdown.

    Args:
        comparison: The result of `advt_lib.results.comparison.comparison`.

    Returns:
        A table for each dataset and threat, followed by a caption.
    """
    return _format_comparison(comparison, "github", "**{}**", _escape_markdown)


def format_latex(comparison: pd.DataFrame) -> str:
    r"""Format a comparison as a LaTeX fragment for `\input`. It requires the package graphicx.

    Args:
        comparison: The result of `advt_lib.results.comparison.comparison`.

    Returns:
        A table for each dataset and threat, scaled to the line width, followed by a caption.
    """
    heading_template = r"\medskip\noindent\textbf{{{}}}"
    body = _format_comparison(comparison, "latex_raw", heading_template, _escape_latex)
    body = body.replace(r"\begin{tabular}", r"\noindent\resizebox{\linewidth}{!}{\begin{tabular}")
    body = body.replace(r"\end{tabular}", r"\end{tabular}}")
    return "% Needs \\usepackage{graphicx}.\n" + body


def _escape_csv_cell(value: Any) -> Any:
    is_formula = isinstance(value, str) and value.startswith(_FORMULA_PREFIXES)
    return f"'{value}" if is_formula else value


def _escape_markdown(cell: str) -> str:
    return re.sub(r"([\\`*_|<>$&~]|\](?=\())", r"\\\1", cell)


def _escape_latex(cell: str) -> str:
    return "".join(_LATEX_ESCAPES.get(character, character) for character in cell)


def _format_comparison(
    comparison: pd.DataFrame, table_format: str, heading_template: str, escape: Callable[[str], str]
) -> str:
    """Format each section in tabulate's `table_format`, and append the caption."""
    blocks = []
    for title, table in _generate_sections(comparison):
        cells = [[escape(cell) for cell in row] for row in table]
        blocks.append(heading_template.format(escape(title)))
        blocks.append(tabulate(cells, "firstrow", table_format, disable_numparse=True))
    return "\n\n".join([*blocks, escape(_CAPTION)]) + "\n"


def _generate_sections(comparison: pd.DataFrame) -> Iterator[tuple[str, list[tuple[str, ...]]]]:
    """Yield a title and a table, header first, for each dataset and threat."""
    attackers = comparison.attacker.mask(comparison.recheck, _RECHECK_COLUMN)
    sections = comparison.assign(attacker=attackers).groupby(["dataset", "threat"], sort=False)
    for (dataset, threat), section in sections:
        defenses = section.groupby(["source", "defense"], sort=False)
        table = [_HEADER, *(_format_defense(rows) for _, rows in defenses)]
        nonempty_columns = [column for column in zip(*table) if any(column[1:])]
        yield f"{dataset}, {threat}", list(zip(*nonempty_columns))


def _format_defense(rows: pd.DataFrame) -> tuple[str, ...]:
    """Return the cells under `_HEADER` for the `rows` of one source and defense."""
    first = rows.iloc[0]
    accuracies = {row.attacker: _format_accuracy(row, int(first.n)) for row in rows.itertuples()}
    ranks = rows["rank"].dropna()
    return (
        first.source,
        first.defense,
        f"{first.n:,}",
        "" if pd.isna(first.folds) else str(first.folds),
        *(accuracies.get(column, "") for column in _ACCURACY_COLUMNS),
        str(ranks.iloc[-1]) if len(ranks) else "",
        f"{first.ms_per_image:.2f}" if first.ms_per_image > 0 else "",
        _format_notes(rows),
    )


def _format_accuracy(row: Any, default_image_count: int) -> str:
    decimals = 2 if pd.isna(row.folds) else 1  # Published accuracies keep their precision.
    cell = f"{100 * row.accuracy:.{decimals}f}"
    if pd.notna(row.sd):
        cell += f" ± {100 * row.sd:.1f}"
    cell += f" [{100 * row.ci_low:.0f}, {100 * row.ci_high:.0f}]"
    if row.mode == "quick":
        cell += " q"
    if row.n != default_image_count or row.recheck:
        cell += f", n = {row.n:,}"
    if row.recheck:
        cell += ", 1 fold"
    if pd.notna(row.radius):
        cell += f" at L2 radius {row.radius:g}"
    return cell


def _format_notes(rows: pd.DataFrame) -> str:
    """Join the notes of one defense. Notes on measured rows list the attackers they apply to."""
    annotated = rows[rows.note != ""]
    is_published = rows.folds.isna().all()
    if is_published:
        return "; ".join(annotated.note)
    annotated = annotated.assign(note=annotated.note.str.split("; ")).explode("note")
    attackers_by_note = annotated.groupby("note", sort=False).attacker.agg(", ".join)
    return "; ".join(f"{note}: {attackers}" for note, attackers in attackers_by_note.items())
