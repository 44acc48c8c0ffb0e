"""Display names of class labels, and the lookup of labels by the names that users type."""

import difflib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from dualview.errors import DataError, get_first_line
from dualview.system.indirection import read_entries

ClassesLike = str | os.PathLike[str] | Iterable[str]
ORDINAL_PREFIX = re.compile(r"^\d{2,}\.(?=[^\W\d])")  # "035." in "035.Purple_Finch", not "10.5mm"
MAX_REPORTED_NAMES = 5


def format_label(label: str) -> str:
    """Return the display name of `label`: "Purple Finch" for "035.Purple_Finch"."""
    return " ".join(ORDINAL_PREFIX.sub("", label).replace("_", " ").split()) or label


def normalize_label(label: str) -> str:
    """Return a lookup key that ignores the ordinal prefix, case, apostrophes and separators."""
    text = unicodedata.normalize("NFKC", format_label(label.strip())).casefold()
    return " ".join(re.sub(r"['\u2019]", "", text).replace("-", " ").split())


class LabelIndex:
    """Finds labels by their exact text, their display name, or a comma-separated synonym."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.exact_ids: dict[str, list[int]] = defaultdict(list)
        self.normalized_ids: dict[str, list[int]] = defaultdict(list)
        for class_id, label in enumerate(labels):
            self.exact_ids[label].append(class_id)
            for key in {normalize_label(name) for name in (label, *label.split(", "))}:
                self.normalized_ids[key].append(class_id)

    def find_class_ids(self, name: str) -> list[int]:
        """Return the indices of the labels that equal `name`, or else of those that match it."""
        return self.exact_ids.get(name) or self.normalized_ids.get(normalize_label(name), [])

    def describe_unknown_name(self, name: str) -> str:
        keys = difflib.get_close_matches(normalize_label(name), self.normalized_ids, 1, 0.8)
        return f"{name!r} (did you mean {keys[0]!r}?)" if keys else repr(name)


def read_class_names(classes: ClassesLike) -> list[str]:
    """Return the names in `classes`, an iterable or the path of a file with one name per line.

    Raises:
        DataError: The file is unreadable, or there are no names.
    """
    if not isinstance(classes, str | os.PathLike):
        names, origin = list(classes), "classes"
    else:
        origin = os.fspath(classes)
        try:
            names = list(read_entries(origin).values())
        except OSError as error:
            raise DataError(f"cannot read the classes {origin}: {get_first_line(error)}") from error
    if not names:
        raise DataError(f"{origin} lists no class names; write one name per line")
    return names


def select_class_ids(labels: Sequence[str], names: Sequence[str]) -> tuple[int, ...]:
    """Return the sorted indices in `labels` of the classes that `names` lists.

    Raises:
        DataError: A name matches no label.
    """
    index = LabelIndex(labels)
    if unknown_names := [name for name in names if not index.find_class_ids(name)]:
        listed = ", ".join(map(index.describe_unknown_name, unknown_names[:MAX_REPORTED_NAMES]))
        omitted_count = len(unknown_names) - MAX_REPORTED_NAMES
        raise DataError(
            f"the model has no class named {listed}"
            + (f", or {omitted_count} more of the listed names" if omitted_count > 0 else "")
            + f"; list one class per line, such as {format_label(labels[0])!r}"
        )
    return tuple(sorted({class_id for name in names for class_id in index.find_class_ids(name)}))
