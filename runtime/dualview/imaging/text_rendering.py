"""Text rendering in any script, with system fonts where needed."""

import logging
import shutil
import subprocess
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dualview.arrays import Pixels

log = logging.getLogger(__name__)
BACKGROUND = (24, 24, 24)
FOREGROUND = (255, 255, 255)
MAX_CHARACTERS = 80


@lru_cache(maxsize=1024)
def find_font_file(characters: frozenset[str]) -> tuple[str, int] | None:
    """Return the path and face index of a system font that covers `characters`, or None."""
    charset = " ".join(f"{ord(character):x}" for character in sorted(characters))
    if shutil.which("fc-list"):
        command = ["fc-list", "--format=%{style[0]}\t%{index}\t%{file}\n", f":charset={charset}"]
        listing = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        fonts = [line.split("\t") for line in listing.splitlines()]
        scalable_fonts = [font for font in fonts if font[2].lower().endswith(("ttf", "otf", "ttc"))]
        if scalable_fonts:
            regular_styles = ("Regular", "Book")
            _, index, file = min(
                scalable_fonts, key=lambda f: (f[0] not in regular_styles, "Sans" not in f[2], f[2])
            )
            return file, int(index)
    log.warning(
        "no font has all of %r: sudo apt install fontconfig fonts-noto", "".join(characters)
    )
    return None


@lru_cache(maxsize=512)
def render_text(text: str, size: int) -> Pixels:
    """Render one line of light text on a dark background. Its height depends only on `size`."""
    text = "".join(c if c.isprintable() else " " for c in text[:MAX_CHARACTERS])
    # Pillow's own font has only Latin letters.
    system_font = None if text.isascii() else find_font_file(frozenset(text) - {" "})
    font = (
        ImageFont.truetype(system_font[0], size, system_font[1])
        if system_font
        else ImageFont.load_default(size)
    )
    tile = Image.new("RGB", (round(font.getlength(text)) + size // 2, size * 3 // 2), BACKGROUND)
    ImageDraw.Draw(tile).text((size // 4, size * 11 // 10), text, FOREGROUND, font, anchor="ls")
    return np.asarray(tile)
