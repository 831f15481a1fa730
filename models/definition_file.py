"""Model files: a `Definition` as JSON or TOML. They hold data only, so opening one runs nothing."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec

from models.catalogue import accepted, shipped_ids
from models.core.definition import SITE_SOURCE, SITE_TABLES, Definition, shipped_definition
from models.core.errors import LabcardsError

MAX_BYTES = 20_000_000


def load_definition(path: str | Path) -> Definition:
    """A definition that its kind of model has accepted. A name ending in .toml is TOML; any other, JSON."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise LabcardsError(f"it is over the limit of {MAX_BYTES // 1_000_000} MB.")
        text = data.decode("utf-8-sig")
        content = tomllib.loads(text) if path.suffix.lower() == ".toml" else msgspec.json.decode(text)
        if isinstance(content, dict) and content.get("format", 1) != 1:
            raise LabcardsError(f"it is in format {content['format']!r}, and this release reads format 1.")
        # Through JSON, which is how it will be stored, so that what is checked is what will run.
        whole = _spelt_out(content) if isinstance(content, dict) else content
        definition = accepted(msgspec.json.decode(msgspec.json.encode(whole), type=Definition)).definition
    except OSError as error:
        raise LabcardsError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise LabcardsError(f"{path} is not a model file: it is not UTF-8 text.") from None
    except (LabcardsError, tomllib.TOMLDecodeError, msgspec.DecodeError, RecursionError) as error:
        raise LabcardsError(f"{path} is not a valid model file: {error}") from None
    return definition


class _ShortForm(msgspec.Struct):
    based_on: str = ""  # a shipped model, which supplies all that the file leaves out
    source: str = ""  # of the values that give none of their own
    card: dict[str, Any] = {}
    parameters: dict[str, Any] = {}


def _spelt_out(content: dict[str, Any]) -> dict[str, Any]:
    """A whole definition, from a file that may give bare values, or only its changes to a shipped model."""
    short = msgspec.convert(content, _ShortForm)
    whole: dict[str, Any] = {"card": {}, "parameters": {}}
    if short.based_on:
        if short.based_on not in shipped_ids():
            raise LabcardsError(f"based_on is {short.based_on!r}, and not one of {', '.join(shipped_ids())}.")
        whole = msgspec.to_builtins(shipped_definition(short.based_on))
        del whole["version"]
    whole["card"] |= short.card
    given = short.parameters | {name: content[name] for name in SITE_TABLES if name in content}
    for name, it in given.items():
        if not (isinstance(it, dict) and "value" in it):
            old = whole["parameters"].get(name, {}).get("value")
            source = f"{SITE_SOURCE} {short.source}".strip()
            it = {"value": _laid_over(old, it), "grade": "assumed", "source": source}
        whole["parameters"][name] = it
    return whole | {
        key: it for key, it in content.items() if key not in (*_ShortForm.__struct_fields__, *SITE_TABLES)
    }


def _laid_over(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _laid_over(old.get(key), it) for key, it in new.items()}


def save_definition(definition: Definition, path: str | Path, overwrite: bool = False) -> None:
    """Write JSON. A file that is already there may hold a site's edits, so it is kept unless `overwrite`."""
    path = Path(path)
    if path.suffix.lower() != ".json":
        raise LabcardsError(f"Models are saved as JSON: end {path} with .json.")
    content = msgspec.json.format(msgspec.json.encode(definition)) + b"\n"
    if len(content) > MAX_BYTES:
        raise LabcardsError(f"The model is over the limit of {MAX_BYTES // 1_000_000} MB.")
    try:
        with path.open("wb" if overwrite else "xb") as file:
            file.write(content)
    except FileExistsError:
        raise LabcardsError(f"{path} already exists. Choose another name, or give --overwrite.") from None
    except OSError as error:
        raise LabcardsError(f"{path} cannot be written: {error.strerror}.") from None
