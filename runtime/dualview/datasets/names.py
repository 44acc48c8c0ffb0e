"""File lookup that is insensitive to Unicode normalisation."""

import os
import unicodedata
from pathlib import Path


def normalize_to_nfc(text: str) -> str:
    """Return `text` in NFC. macOS file names are decomposed, whereas typed text is composed."""
    return unicodedata.normalize("NFC", text)


class FileFinder:
    """Resolves paths relative to `root`, and caches directory listings."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.listings: dict[Path, dict[str, str]] = {}

    def find(self, name: str) -> Path:
        """Return the existing path equivalent to `name`, else `root / name`."""
        relative_path = Path(name.replace("\\", "/"))
        if name.isascii() or os.path.exists(self.root / relative_path):
            return self.root / relative_path
        path = self.root
        for part in relative_path.parts:
            exists = os.path.exists(path / part)
            path /= part if exists else self.list_directory(path).get(normalize_to_nfc(part), part)
        return path

    def list_directory(self, directory: Path) -> dict[str, str]:
        """Return the names in `directory`, keyed by their NFC form."""
        if directory not in self.listings:
            try:
                names = os.listdir(directory)
            except OSError:  # reported later, when the image is read
                names = []
            self.listings[directory] = {normalize_to_nfc(name): name for name in names}
        return self.listings[directory]
