"""The `--config` file: defaults for the options, and settings for each camera."""

import difflib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Any

import click
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from dualview.cli.run_arguments import OPTIONAL_VALUES, parse_roi
from dualview.errors import DataError, FrameError, SourceError
from dualview.formats.artifact import format_validation_error
from dualview.streaming.sources import Source
from dualview.streaming.sources.mask import Mask
from dualview.streaming.sources.parse import NAMED_SOURCE
from dualview.streaming.sources.roi import Corners

SOURCES_PARAMETER = "source_arguments"


class CameraSettings(BaseModel):
    """A `[cameras.NAME]` table. Without `source`, it applies to the source that has its name."""

    model_config = ConfigDict(strict=True, defer_build=True)

    source: str | int | None = None
    roi: Corners | None = None
    mask: str | None = None
    min_confidence: Annotated[float, Field(ge=0, le=1)] | None = None


def apply_config_file(
    context: click.Context, path: Path, parameters: Sequence[click.Parameter]
) -> dict[str, CameraSettings]:
    """Make the file's values the defaults of `context`, and return its camera settings by name.

    Args:
        context: The command's context.
        path: The TOML file.
        parameters: The parameters of all commands that may share the file.

    Raises:
        click.BadParameter: The file is invalid. The message names the key.
    """
    import tomli

    from dualview.system.text import read_text

    try:
        document = tomli.loads(read_text(path))
        cameras = parse_cameras(document.pop("cameras", {}))
        defaults = convert_options(context, document, parameters)
    except (ValueError, DataError, OSError, RecursionError) as error:
        raise click.BadParameter(f"{path}: {error}") from None
    defaults[SOURCES_PARAMETER] = [
        *defaults.get(SOURCES_PARAMETER, ()),
        *(f"{name}={each.source}" for name, each in cameras.items() if each.source is not None),
    ]
    context.default_map = {**(context.default_map or {}), **defaults}
    return cameras


def normalize_keys(
    table: dict[str, Any], known_keys: Collection[str], prefix: str
) -> dict[str, Any]:
    """Return `table` with `_` for `-` in its keys. Raise `ValueError` for an unknown key."""
    normalized = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in known_keys:
            hint = "".join(
                f"; did you mean {match}?"
                for match in difflib.get_close_matches(name.lower(), known_keys, 1)
            )
            if prefix and not hint:
                hint = f"; a camera has {', '.join(known_keys)}, and other keys go above the tables"
            raise ValueError(f"unknown key {prefix}{key}{hint}")
        if name in normalized:
            raise ValueError(f"{prefix}{name} is set twice")
        normalized[name] = value
    return normalized


def convert_options(
    context: click.Context, table: dict[str, Any], parameters: Sequence[click.Parameter]
) -> dict[str, Any]:
    """Return the values of the top-level keys that this command uses, by parameter name."""
    by_key = {each.opts[0].lstrip("-").replace("-", "_"): each for each in parameters}
    by_key["sources"] = by_key.pop(SOURCES_PARAMETER)
    del by_key["config"]
    used_names = {each.name for each in context.command.params}
    defaults = {}
    for key, value in normalize_keys(table, [*by_key, "cameras"], "").items():
        parameter = by_key[key]
        if parameter.name in used_names:
            try:
                if (text := convert_to_arguments(parameter, value)) is not None:
                    parameter.type_cast_value(context, text)
                    defaults[str(parameter.name)] = text
            except click.BadParameter as error:
                raise ValueError(f"{key}: {error.message}") from None
    return defaults


def convert_to_arguments(parameter: click.Parameter, value: Any) -> str | list[str] | None:
    """Return a TOML value as the command line would give it, or None to leave the option unset."""
    flag = parameter.opts[0]
    if isinstance(value, bool) and flag in OPTIONAL_VALUES:
        return OPTIONAL_VALUES[flag][1] if value else None
    if flag == "--roi" and isinstance(value, list) and not any(isinstance(v, str) for v in value):
        value = ",".join(map(str, value))
    is_repeatable = parameter.multiple or parameter.nargs == -1
    values = value if is_repeatable and isinstance(value, list) else [value]
    is_flag = isinstance(parameter, click.Option) and parameter.is_flag
    for each in values:
        if isinstance(each, list | dict) or isinstance(each, bool) != is_flag:
            expected = "true or false" if is_flag else "a string or a number"
            raise click.BadParameter(f"expected {expected}, not {type(each).__name__}")
    texts = [expand_home(str(each)) for each in values]
    return texts if is_repeatable else texts[0]


def expand_home(text: str) -> str:
    """Expand a leading `~/`, as a shell would."""
    return str(Path(text).expanduser()) if text.startswith("~/") else text


def parse_cameras(tables: Any) -> dict[str, CameraSettings]:
    if not isinstance(tables, dict) or not all(isinstance(each, dict) for each in tables.values()):
        raise ValueError(
            "cameras must consist of tables, each with a header such as [cameras.door]"
        )
    return {name: parse_camera(name, table) for name, table in tables.items()}


def parse_camera(name: str, table: dict[str, Any]) -> CameraSettings:
    prefix = f"cameras.{name}."
    values = normalize_keys(table, list(CameraSettings.model_fields), prefix)
    values = {key: expand_home(v) if isinstance(v, str) else v for key, v in values.items()}
    if "source" in values and not NAMED_SOURCE.fullmatch(f"{name}=0"):
        raise ValueError(f"the camera name {name!r} must be 1 to 64 letters, digits, _ . or -")
    try:
        if "roi" in values:
            values["roi"] = parse_roi(str(values["roi"]))[1]
        settings = CameraSettings.model_validate(values)
        if settings.mask:
            Mask(settings.mask)  # fails before the model is loaded
    except click.BadParameter as error:
        raise ValueError(f"{prefix}roi: {error.message}") from None
    except FrameError as error:
        raise ValueError(f"{prefix}mask: {error}") from None
    except ValidationError as error:
        raise ValueError(prefix + format_validation_error(error)) from None
    return settings


def apply_camera_settings(
    options: dict[str, Any], inputs: Sequence[Source | SourceError]
) -> dict[str, Any]:
    """Return the arguments `roi`, `mask` and `min_confidence` of `Classifier.stream`.

    Raises:
        click.UsageError: A camera's table has no source, and could not take effect.
    """
    names = {each.name if isinstance(each, Source) else each.source for each in inputs}
    arguments: dict[str, dict[str | None, Any]] = {"roi": {}, "mask": {}, "min_confidence": {}}
    for name, settings in options["camera_settings"].items():
        if name in names:
            for key, value in settings.model_dump(exclude={"source"}, exclude_none=True).items():
                arguments[key][name] = value
        elif settings.source is None and (
            settings.roi or settings.mask or not options.get("frigate", True)
        ):
            raise click.UsageError(
                f'[cameras.{name}] has no source, and no SOURCE has that name; add source = "..."'
            )
    for key in ("roi", "mask"):
        arguments[key] |= options[key]
    return arguments
