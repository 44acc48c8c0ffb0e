"""Access to the Hugging Face Hub, which is contacted only for files that are not cached."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import torch
from huggingface_hub import constants, get_session, hf_hub_url
from huggingface_hub.errors import LocalEntryNotFoundError

from dualview.errors import ModelError, get_first_line

TIMEOUT_SECONDS = 5
Loaded = TypeVar("Loaded")


def load_cached_or_download(load: Callable[[], Loaded], repository: str | None) -> Loaded:
    """Call `load` offline and, if a file is not in the Hub cache, again with downloads enabled.

    Raises:
        ModelError: A download is needed, and the Hub cannot be reached for `repository`.
    """
    random_state = torch.get_rng_state()
    with override_hub_settings(offline=True), suppress(LocalEntryNotFoundError):
        return load()
    torch.set_rng_state(random_state)  # so that a download does not change a seeded run
    with override_hub_settings(offline=constants.HF_HUB_OFFLINE):
        if repository:
            check_hub_connection(repository)
        return load()


@contextmanager
def override_hub_settings(offline: bool) -> Iterator[None]:
    """Set the Hub client's offline mode and disable its telemetry, within the context.

    This patches `constants`, because the client reads its environment variables at import, which
    may already have happened. With telemetry enabled, the client describes the environment in each
    request, fetches a list of tools to detect in it, and lets its Xet downloader send statistics.
    """
    was_offline = constants.HF_HUB_OFFLINE
    was_telemetry_disabled = constants.HF_HUB_DISABLE_TELEMETRY
    constants.HF_HUB_OFFLINE = offline
    constants.HF_HUB_DISABLE_TELEMETRY = True  # huggingface-hub passes it on to Xet from 2.6
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = was_offline
        constants.HF_HUB_DISABLE_TELEMETRY = was_telemetry_disabled


def check_hub_connection(repository: str) -> None:
    """Raise `ModelError` if one request fails. The client would retry for a minute or more."""
    url = hf_hub_url(repository.partition("@")[0], "config.json")
    try:
        response = get_session().head(url, timeout=TIMEOUT_SECONDS, follow_redirects=False)
        if response.is_server_error:
            raise ConnectionError(f"HTTP status {response.status_code}")
    except Exception as error:  # the Hub's HTTP client differs between releases
        raise ModelError(
            f"{repository} is not downloaded yet, and the Hugging Face hub cannot be reached "
            f"({get_first_line(error)}); connect to the internet, or pass a directory with the "
            "model's config.json and model.safetensors"
        ) from error
