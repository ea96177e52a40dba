"""Rendering of the HTML templates. All text is escaped, so a model's name cannot inject HTML."""

import functools
from typing import Any

import jinja2

from evaluator.reports.grid import Grid, arranged
from evaluator.reports.numbers import interval_text, margin_text, value_text
from evaluator.reports.titles import SUBSCRIPT

# A table must fit across a portrait A4 page at 7.5 pt, in a font as wide as DejaVu Sans Bold.
PAGE_EM = 69
CHARACTER_EM = 0.68
PADDING_EM = 0.9
LONGEST_WORD = 11  # in characters; a longer word in a name or heading is broken across lines
NAME_CHARACTERS = 16


def render_page(template: str, **values: Any) -> str:
    """Render the named Jinja template with these values, and return the HTML."""
    return _templates().get_template(template).render(**values) + "\n"


def _fits_a_page(grid: Grid) -> bool:
    words = (max(map(len, h.text.replace("-", "- ").split()), default=0) for h in grid.headings)
    widths = [max(c, min(w, LONGEST_WORD)) for c, w in zip(grid.cell_widths, words, strict=True)]
    widths.append(NAME_CHARACTERS)
    return CHARACTER_EM * sum(widths) + PADDING_EM * len(widths) <= PAGE_EM


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evaluator.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "value": value_text,
        "interval": interval_text,
        "margin": margin_text,
        "around_subscripts": SUBSCRIPT.split,
        "arranged": functools.partial(arranged, fits=_fits_a_page),
    }
    return environment
