"""The script that makes the README's picture."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support.wks import IMAGE_TIMEOUT

SVG = "{http://www.w3.org/2000/svg}"


@pytest.mark.slow
@pytest.mark.tiers("ns")
def test_the_picture_shows_real_runs(source_dir, tier):
    script = source_dir / "tests/screenshot/main.py"
    picture = subprocess.run([sys.executable, script], stdout=subprocess.PIPE, check=True, timeout=IMAGE_TIMEOUT).stdout
    words = {text.text for text in ElementTree.fromstring(picture).iter(f"{SVG}text")}
    assert {"fix-total", "tour", "Bash", "./test.sh", "DENY"} <= words
    assert len(picture) < 40_000


def test_columns_survive_wide_characters_marks_and_markup(source_dir, monkeypatch):
    monkeypatch.syspath_prepend(source_dir / "tests/screenshot")
    import svg

    picture = ElementTree.fromstring(svg.draw("日e\u0301 \x1b[1;31m<a&b>\x1b[0m│\x1b[7m z\x1b[27m\n", 20, "<title>"))
    texts = {text.text: text.attrib for text in picture.iter(f"{SVG}text")}
    assert {text: int(at["x"]) / svg.WIDTH for text, at in texts.items()} == {"日": 0, "e\u0301": 2, "<a&b>": 4, "z": 11}
    assert (texts["<a&b>"]["fill"], texts["<a&b>"]["class"]) == (svg.DARK.colour(1), "b")
    assert [path.get("d") for path in picture.iter(f"{SVG}path")] == ["M85.5 0V20"]
    assert [(rect.get("x"), rect.get("width")) for rect in picture.iter(f"{SVG}rect")][1:] == [("90", "18")]
