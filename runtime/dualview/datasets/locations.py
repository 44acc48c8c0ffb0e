"""Resolution of a table cell to an image file, from a path, an ID or a labelling tool's URL."""

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from dualview.datasets.names import FileFinder, normalize_to_nfc
from dualview.errors import DataError
from dualview.imaging.images import SUFFIXES, is_hidden

# Label Studio's uploads, its local storage, and any server or bucket. Nothing is downloaded.
IMAGE_URL = re.compile(
    r"(?:\w+://[^/]*)?/data/local-files/?\?d=(?P<stored>[^&]+).*"
    r"|(?:\w+://[^/]*|/data(?=/upload/))(?P<served>/[^?#]+).*"
)
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio prepends it to the file name


class ImageLocator:
    """Finds images relative to the CSV file `table`, and caches directory listings."""

    def __init__(self, table: Path) -> None:
        self.table = table
        self.finder = FileFinder(table.parent)
        self.listings: dict[Path, dict[str, list[Path]]] = {}

    def locate(self, cell: str, location: str) -> Path:
        """Return the path that `cell` refers to. A missing file is reported only when it is read.

        Raises:
            DataError: `cell` matches several files. `location` prefixes the message.
        """
        names = list_candidate_paths(cell)
        for name in names:
            if os.path.isfile(literal_path := self.finder.find(name)):
                return literal_path
            for directories in ([self.table.parent], self.image_directories):
                matches = [
                    path for directory in directories for path in self.find_matches(directory, name)
                ]
                if len(matches) > 1:
                    raise DataError(
                        f"{location}: {name!r} could be {matches[0]} or {matches[1]}; "
                        "write the directory and the suffix in the table"
                    )
                if matches:
                    return matches[0]
        return self.finder.find(names[0])

    @cached_property
    def image_directories(self) -> list[Path]:
        """The directories to search for IDs.

        `train.csv` selects `train/` or `train_images/`, because `test/` may reuse the same IDs.
        """
        siblings = sorted(self.table.parent.iterdir())
        directories = [
            path for path in siblings if os.path.isdir(path) and not is_hidden(path.name)
        ]
        table_prefix = re.split(r"[\W_]", self.table.stem.lower())[0]
        matching = [
            path for path in directories if re.split(r"[\W_]", path.name.lower())[0] == table_prefix
        ]
        return matching or directories

    def find_matches(self, directory: Path, name: str) -> list[Path]:
        path = directory / name.replace("\\", "/")
        if path.parent not in self.listings:
            listing = defaultdict(list)
            for key, entry in sorted(self.finder.list_directory(path.parent).items()):
                if key.lower().endswith(SUFFIXES):
                    listing[key].append(path.parent / entry)
                    listing[key.rpartition(".")[0]].append(path.parent / entry)
            self.listings[path.parent] = listing
        return self.listings[path.parent].get(normalize_to_nfc(path.name), [])


def list_candidate_paths(cell: str) -> list[str]:
    """Return the paths to try, relative to the table's directory, most specific first."""
    url_match = IMAGE_URL.fullmatch(cell)
    if not url_match:
        return [cell]
    parts = PurePosixPath(unquote(url_match["stored"] or url_match["served"]).lstrip("/")).parts
    path_suffixes = ["/".join(parts[start:]) for start in range(len(parts))]
    return [*path_suffixes, UPLOAD_PREFIX.sub("", parts[-1])] if parts else ["no file name"]
