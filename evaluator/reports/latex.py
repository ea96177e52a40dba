"""Rendering of tables as LaTeX that fits the page of a two-column paper, at 7 pt or more."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from evaluator.reports.grid import Grid, arranged
from evaluator.reports.marks import DAGGER, mark_notes
from evaluator.reports.table import BOLD_NOTE, Table
from evaluator.reports.titles import SUBSCRIPT, listed, one_line

ESCAPES = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": "--",
    "±": r"$\pm$",
    "≈": r"$\approx$",
    "×": r"$\times$",
    "†": r"$^\dagger$",
}
# Widths are in em, and are those of Computer Modern, which is wider than Times.
LINE_POINTS = 469  # the text width of `\documentclass[twocolumn]{article}`; most venues have more
LETTER, DIGIT = 0.56, 0.5
SYMBOLS = {**dict.fromkeys(".,[]", 0.28), " ": 0.34, "(": 0.39, ")": 0.39}
SYMBOLS |= dict.fromkeys("+-±", 0.78)
NARROWEST_NAMES = 9
MOST_PADDING = 0.6
# A long name may be broken after punctuation, before a capital, or after 14 characters.
NAME_PART = re.compile(r".{1,14}?(?:(?<=[-_/.+ ])|(?<=[a-z])(?=[A-Z])|$)|.{14}")
WIDEST_CELL_TO_ROTATE = 8  # characters
# This shrinks a table only if the page is narrower than LINE_POINTS, as in a one-column draft.
FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


class Setting(NamedTuple):
    """A font size, a column padding and a style of headings in which a table may be typeset."""

    points: int
    points_in_em: float
    padding: float  # on each side of a column
    headings: Literal["plain", "wrapped", "rotated"] = "plain"

    @property
    def commands(self) -> str:
        """The LaTeX commands that set the font size and the column padding.

        They also select a non-extended bold font, so that bold digits do not widen a column.
        """
        size = rf"\fontsize{{{self.points}}}{{{self.points + 2}}}\selectfont"
        padding = rf"\setlength{{\tabcolsep}}{{{self.padding:.2f}em}}"
        return size + padding + r"\renewcommand{\bfdefault}{b}"

    def widths(self, grid: Grid) -> list[float]:
        """Return each numeric column's width in em, including its heading but not its padding."""
        widths = []
        for place, heading in enumerate(grid.headings):
            lines = {
                "plain": [heading.text],
                "wrapped": heading.text.replace("-", "- ").split(),
                "rotated": [],
            }[self.headings]
            widths.append(max(map(_width, [*lines, *(row[place].text for row in grid.rows)])))
        return widths

    def room_for_names(self, grid: Grid) -> float:
        """Return the width in em that the numeric columns leave for the column of row names."""
        numbers = sum(self.widths(grid)) + 2 * self.padding * len(grid.headings)
        return LINE_POINTS / self.points_in_em - numbers - self.padding

    def heading(self, text: str, width: float) -> str:
        """Return the LaTeX for a numeric column's heading: plain, wrapped or rotated."""
        return {
            "plain": _prose(text),
            "wrapped": rf"\parbox[b]{{{width:.2f}em}}{{\raggedleft {_prose(text)}\strut}}",
            "rotated": rf"\multicolumn{{1}}{{c}}{{\rotatebox{{90}}{{{_prose(text)}}}}}",
        }[self.headings]


# A table gets the first of these settings in which it fits.
SETTINGS = (
    Setting(9, 9.25, 0.5),
    Setting(8, 8.5, 0.4),
    Setting(8, 8.5, 0.4, "wrapped"),
    Setting(7, 7.98, 0.3, "wrapped"),
    Setting(8, 8.5, 0.3, "rotated"),
    Setting(7, 7.98, 0.3, "rotated"),
    Setting(7, 7.98, 0.2, "rotated"),
)


def as_latex(tables: Sequence[Table], *, label: str | None = None, tabular: bool = False) -> str:
    """Render each table as a LaTeX `table*` float.

    With `tabular`, give only the `tabular` environment, with the caption and notes as comments. If
    there are several tables, a number is appended to `label` for each.
    """
    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for number, table in enumerate(tables, 1):
        caption = " ".join([f"{table.title}.", *[BOLD_NOTE] * table.has_bold])
        grids = arranged(table.grid, _fits)
        if tabular:
            lines += [f"% {one_line(text)}" for text in (caption, *table.notes)]
            for grid in grids:
                lines += [
                    f"% To fit the width of a page, it needs: {_setting(grid).commands}",
                    *_tabular(grid, _warnings(table)),
                ]
            lines.append("")
        else:
            own = f"{label}-{number}" if label and len(tables) > 1 else label
            lines += _float(grids, caption, own, table.notes)
    return "\n".join(lines)


def _warnings(table: Table) -> str:
    """Return the footer of a bare tabular, which flags sampled estimates and explains daggers."""
    marks = mark_notes((row.label, row.marks) for row in table.rows)
    sampled = [row.label for row in table.rows if row.sample]
    whose = f" of {listed(sampled)}" if 0 < len(sampled) < len(table.rows) else ""
    estimates = [f"The corrupted scores{whose} are estimates."] * bool(table.sampled_values)
    return " ".join([*estimates, *(note for note in marks if note.startswith(DAGGER))])


def _float(
    grids: Sequence[Grid], caption: str, label: str | None, notes: Sequence[str]
) -> Iterator[str]:
    yield from (r"\begin{table*}", r"\centering", rf"\caption{{{_prose(caption)}}}")
    if label:
        yield rf"\label{{{label}}}"
    for grid in grids:
        yield from (r"\medskip", _setting(grid).commands, FIT, *_tabular(grid), r"}\par")
    size = r"\fontsize{7}{8.5}\selectfont\raggedright"
    yield from (r"\smallskip", rf"\parbox{{\linewidth}}{{{size}", *map(_prose, notes), "}")
    yield from (r"\end{table*}", "")


def _settings_for(grid: Grid) -> list[Setting]:
    """Return the settings to try for a table. Rotated headings save no space above wide cells."""
    is_narrow = max(grid.cell_widths, default=0) <= WIDEST_CELL_TO_ROTATE
    return [setting for setting in SETTINGS if is_narrow or setting.headings != "rotated"]


def _fits(grid: Grid) -> bool:
    room = _settings_for(grid)[-1].room_for_names(grid)
    return room >= min(_names_width(grid), NARROWEST_NAMES)


def _setting(grid: Grid) -> Setting:
    """Return the first setting in which a table fits, with any spare width added as padding."""
    settings = _settings_for(grid)
    chosen = next(
        (s for s in settings if s.room_for_names(grid) >= _names_width(grid)), settings[-1]
    )
    spare = max(chosen.room_for_names(grid) - _names_width(grid), 0) / (2 * len(grid.headings) + 1)
    return chosen._replace(
        padding=min(chosen.padding + math.floor(100 * spare) / 100, MOST_PADDING)
    )


def _names_width(grid: Grid) -> float:
    return max(map(_width, [grid.corner, *grid.labels]))


def _width(text: str) -> float:
    def of(char: str) -> float:
        return DIGIT if char.isdigit() else LETTER * (1.35 if char.isupper() else 1)

    is_number = not any(map(str.isalpha, text))
    return sum(SYMBOLS.get(char, DIGIT) if is_number else of(char) for char in text)


def _tabular(grid: Grid, footer: str = "") -> Iterator[str]:
    """Yield the tabular's lines. Names that are longer than the room left for them are wrapped."""
    setting = _setting(grid)
    room = max(setting.room_for_names(grid), NARROWEST_NAMES)
    yield from (rf"\begin{{tabular}}{{@{{}}l{'r' * len(grid.headings)}}}", r"\toprule")
    yield from _group_lines(grid)
    headings = map(setting.heading, (own.text for own in grid.headings), setting.widths(grid))
    yield from (" & ".join([_escaped(grid.corner), *headings]) + r" \\", r"\midrule")
    for label, row in zip(grid.labels, grid.rows, strict=True):
        numbers = ((re.sub(r"-(?=\d)", "$-$", _escaped(text)), best) for text, best in row)
        cells = (rf"\textbf{{{text}}}" if best else text for text, best in numbers)
        yield rf"{_name(label, room)} & {' & '.join(cells)} \\"
    yield r"\bottomrule"
    if footer:
        others = LINE_POINTS / setting.points_in_em - setting.room_for_names(grid)
        width = min(_names_width(grid), room) + others - 2 * setting.padding
        columns = 1 + len(grid.headings)
        yield rf"\multicolumn{{{columns}}}{{@{{}}p{{{width:.1f}em}}}}{{{_prose(footer)}}} \\"
    yield r"\end{tabular}%"


def _group_lines(grid: Grid) -> Iterator[str]:
    spans, rules = [], []
    first = 2
    for group, count in grid.groups:
        spans.append(rf"\multicolumn{{{count}}}{{c}}{{{_prose(group)}}}")
        rules += [rf"\cmidrule(lr){{{first}-{first + count - 1}}}"] if group else []
        first += count
    if spans:
        yield from (rf" & {' & '.join(spans)} \\", " ".join(rules))


def _name(label: str, room: float) -> str:
    if _width(label) <= room:
        # Braces keep a leading [ or * from being read as an argument of the line break before.
        return f"{{{_prose(label)}}}"
    # The dots keep `_escaped` from stripping a space at either end of a part.
    breakable = r"\allowbreak{}".join(_escaped(f".{p}.")[1:-1] for p in NAME_PART.findall(label))
    return rf"\parbox[t]{{{room:.1f}em}}{{\raggedright {breakable}\strut}}"


def _escaped(text: str) -> str:
    unjoined = re.split(r"(?<=-)(?=-)|(?<=[!?])(?=`)", one_line(text))  # prevent TeX ligatures
    return "{}".join(part.translate(str.maketrans(ESCAPES)) for part in unjoined)


def _prose(text: str) -> str:
    """Escape text for LaTeX, and typeset the c of a name such as mIoU_c as a subscript."""
    return SUBSCRIPT.sub("$_c$", _escaped(text))
