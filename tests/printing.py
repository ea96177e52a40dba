"""Read back what a PDF really shows."""

import ctypes
import math
from typing import NamedTuple

import pypdfium2
from pypdfium2 import raw


class Printed(NamedTuple):
    text: str
    smallest_digit: float  # its font size in points, after any scaling
    left: float
    right: float
    page_width: float


def read_pdf(source):
    texts, sizes, edges = [], [], []
    for page in pypdfium2.PdfDocument(source):
        letters = page.get_textpage()
        texts.append(letters.get_text_bounded())
        for index in range(letters.count_chars()):
            if chr(raw.FPDFText_GetUnicode(letters, index)).isdigit():
                matrix = raw.FS_MATRIX()
                raw.FPDFText_GetMatrix(letters, index, ctypes.byref(matrix))
                scale = math.hypot(matrix.a, matrix.b)
                sizes.append(raw.FPDFText_GetFontSize(letters, index) * scale)
                edges += letters.get_charbox(index)[::2]
    text = " ".join(" ".join(texts).split())
    return Printed(text, min(sizes), min(edges), max(edges), page.get_width())
