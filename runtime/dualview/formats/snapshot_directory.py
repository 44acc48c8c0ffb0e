"""Directory names for labels, as `dv-run --keep` writes and `dv-train` reads them."""

import re
from urllib.parse import unquote

UNKNOWN_DIRECTORY = "_unknown"
# Characters that some file system forbids, or that make a directory hidden or reserved.
UNSAFE_CHARACTERS = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|%]|^[._@ ]|[. ]\Z|^l(?=ost\+found\Z)')


def encode_label(label: str | None) -> str:
    """Return the directory name for `label`, percent-encoding unsafe characters."""
    if label is None:
        return UNKNOWN_DIRECTORY
    return UNSAFE_CHARACTERS.sub(lambda match: f"%{ord(match[0]):02X}", label) or "%"


def decode_label(directory_name: str) -> str:
    """Return the label of a class directory: the inverse of `encode_label`.

    A name that `encode_label` cannot produce, such as `100%` or `a%20b`, is returned unchanged.
    The result depends on the name alone, so a directory can be copied or moved anywhere.
    """
    label = unquote(directory_name)
    return label if encode_label(label) == directory_name else directory_name
