"""From the output of `tmux capture-pane -e -p -N` to an SVG whose columns do not depend on the font."""

import re
import unicodedata
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Iterator, Optional
from xml.sax.saxutils import escape

WIDTH, HEIGHT, BASELINE, MARGIN = 9, 20, 15, 14
FONT = "15px ui-monospace,SFMono-Regular,Menlo,Consolas,'DejaVu Sans Mono','Liberation Mono',monospace"
# Fonts leave gaps between these, so they are drawn. Each has arms to the left, right, top or bottom.
ARMS = dict(zip("─│┌┐└┘├┤┬┴┼╭╮╰╯", "lr tb rb lb rt lt rtb ltb lrb lrt lrtb rb lb rt lt".split()))
# What tmux sends between Shift Out and Shift In.
LINE_SET = dict(zip("qxlkmjtuwvn", "─│┌┐└┘├┤┬┴┼"))
ATTRIBUTES = {1: "bold", 2: "dim", 3: "italic", 4: "underline", 7: "reverse"}


@dataclass(frozen=True)
class Theme:
    text: str
    ground: str
    colours: tuple[str, ...]  # the first eight, and their bright forms

    def colour(self, number: int) -> str:
        if number < 16:
            return self.colours[number % 8]
        if number >= 232:
            return "#" + f"{8 + 10 * (number - 232):02x}" * 3
        levels = ((number - 16) // step % 6 for step in (36, 6, 1))
        return "#" + "".join(f"{level and 55 + 40 * level:02x}" for level in levels)


DARK = Theme("#d8dee6", "#14181f", tuple("#14181f #f47c74 #6fcf87 #e5c06b #6cb0f5 #c99bf2 #5ccad4 #d8dee6".split()))


@dataclass(frozen=True)
class Style:
    text: Optional[int] = None
    ground: Optional[int] = None
    attributes: frozenset[str] = frozenset()

    def paints(self, theme: Theme) -> tuple[str, str]:
        """The colours of its text and of its ground."""
        text = theme.text if self.text is None else theme.colour(self.text)
        ground = theme.ground if self.ground is None else theme.colour(self.ground)
        if "reverse" in self.attributes:
            text, ground = ground, text
        if "dim" in self.attributes:
            pairs = zip(bytes.fromhex(text[1:]), bytes.fromhex(ground[1:]))
            text = "#" + bytes((3 * ours + 2 * under) // 5 for ours, under in pairs).hex()
        return text, ground


@dataclass(frozen=True)
class Cell:
    column: int
    width: int
    text: str
    style: Style


def restyled(style: Style, parameters: str) -> Style:
    codes = (int(code or 0) for code in parameters.split(";"))
    for code in codes:
        side = "text" if code // 10 in (3, 9) else "ground"
        if code == 0:
            style = Style()
        elif code in ATTRIBUTES:
            style = replace(style, attributes=style.attributes | {ATTRIBUTES[code]})
        elif code - 20 in ATTRIBUTES:
            ended = {"bold", "dim"} if code == 22 else {ATTRIBUTES[code - 20]}
            style = replace(style, attributes=style.attributes - ended)
        elif code in (38, 48) and next(codes) == 5:
            style = replace(style, **{side: next(codes)})
        elif code in (39, 49):
            style = replace(style, **{side: None})
        elif code // 10 in (3, 4, 9, 10) and code % 10 < 8:
            style = replace(style, **{side: code % 10 + 8 * (code >= 90)})
        else:
            raise ValueError(f"cannot draw the style {parameters}")
    return style


def read_rows(capture: str) -> Iterator[list[Cell]]:
    style, shifted = Style(), False
    for line in capture.removesuffix("\n").split("\n"):
        row: list[Cell] = []
        for parameters, letter in re.findall(r"\x1b\[([\d;]*)m|(.)", line):
            if not letter:
                style = restyled(style, parameters)
            elif letter in "\x0e\x0f":
                shifted = letter == "\x0e"
            elif row and unicodedata.category(letter) in ("Mn", "Me", "Cf"):
                row[-1] = replace(row[-1], text=row[-1].text + letter)
            else:
                column = row[-1].column + row[-1].width if row else 0
                width = 2 if unicodedata.east_asian_width(letter) in "WF" else 1
                row.append(Cell(column, width, LINE_SET.get(letter, letter) if shifted else letter, style))
        yield row


def span(cells: list[Cell]) -> tuple[int, int]:
    """Left edge and width."""
    return cells[0].column * WIDTH, sum(cell.width for cell in cells) * WIDTH


def grounds(row: list[Cell], top: int, theme: Theme) -> Iterator[str]:
    for paint, cells in groupby(row, lambda cell: cell.style.paints(theme)[1]):
        if paint != theme.ground:
            left, width = span(list(cells))
            yield f'<rect x="{left}" y="{top}" width="{width}" height="{HEIGHT}" fill="{paint}"/>'


def strokes(row: list[Cell], top: int, theme: Theme) -> Iterator[tuple[str, str]]:
    """A colour and a piece of a path for each line."""
    for (text, style), group in groupby(row, lambda cell: (cell.text, cell.style)):
        cells = list(group)
        for piece in [cells] if text == "─" else [[cell] for cell in cells] if text in ARMS else []:
            left, width = span(piece)
            x, y, arms = left + WIDTH / 2, top + HEIGHT / 2 + 0.5, ARMS[text]
            across = f"M{left if 'l' in arms else x:g} {y:g}H{left + width if 'r' in arms else x:g}"
            down = f"M{x:g} {top if 't' in arms else y:g}V{top + HEIGHT if 'b' in arms else y:g}"
            yield style.paints(theme)[0], across * (arms != "tb") + down * (arms != "lr")


def words(row: list[Cell], top: int, theme: Theme) -> Iterator[str]:
    """Each word is pinned at both ends. What is not ASCII may come from another font, so it stands alone."""

    def word_of(cell: Cell) -> Optional[tuple[Style, int]]:
        if cell.text == " " or cell.text in ARMS:
            return None
        return cell.style, -1 if cell.text.isascii() else cell.column

    for word, group in groupby(row, word_of):
        if word:
            cells, paint = list(group), word[0].paints(theme)[0]
            left, width = span(cells)
            classes = " ".join(sorted(name[0] for name in word[0].attributes - {"dim", "reverse"}))
            given = {"x": left, "y": top + BASELINE, "textLength": width if len(cells) > 1 else ""}
            given |= {"fill": "" if paint == theme.text else paint, "class": classes}
            attributes = " ".join(f'{name}="{value}"' for name, value in given.items() if value != "")
            yield f"<text {attributes}>{escape(''.join(cell.text for cell in cells))}</text>"


def draw(capture: str, columns: int, title: str, theme: Theme = DARK) -> str:
    rows = [(row, number * HEIGHT, theme) for number, row in enumerate(read_rows(capture))]
    width, height = columns * WIDTH + 2 * MARGIN, len(rows) * HEIGHT + 2 * MARGIN
    paths: dict[str, str] = {}
    for paint, piece in (stroke for row in rows for stroke in strokes(*row)):
        paths[paint] = paths.get(paint, "") + piece
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        f"<title>{escape(title)}</title>",
        f"<style>text{{font:{FONT};font-variant-ligatures:none}}rect[x]{{shape-rendering:crispEdges}}"
        ".b{font-weight:700}.i{font-style:italic}.u{text-decoration:underline}</style>",
        f'<rect width="{width}" height="{height}" rx="8" fill="{theme.ground}"/>',
        f'<g transform="translate({MARGIN} {MARGIN})" fill="{theme.text}">',
        *("".join(grounds(*row)) for row in rows),
        *(f'<path d="{path}" stroke="{paint}" fill="none"/>' for paint, path in paths.items()),
        *("".join(words(*row)) for row in rows),
        "</g></svg>",
    ]
    return "".join(f"{line}\n" for line in lines if line)
