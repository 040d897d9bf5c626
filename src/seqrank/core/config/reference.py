"""Generates docs/config.md from the config classes: `python -m seqrank.core.config.reference`."""

import json
import typing
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from seqrank.core.config import Config
from seqrank.core.config.models import ModelConfig

INTRODUCTION = """\
# Config reference

Every key of `params.yaml`, with its default. `--set a.b=value` overrides a key for one command, and a
misspelt key is an error with a suggestion. `make docs` writes this page from the config's definition.
"""


def reference() -> str:
    return "\n".join([INTRODUCTION, *_section("", Config, {})])


def _section(path: str, section: type[BaseModel], described: dict[type, str]) -> Iterator[str]:
    """Yields a section's Markdown. A recurring section, and the keys that all models share, appear once."""
    described[section] = path
    shared = (
        ModelConfig.model_fields if issubclass(section, ModelConfig) and section is not ModelConfig else {}
    )
    yield f"## {path or 'Top level'}\n"
    if shared:
        yield "It also has every key of [models.base](#modelsbase).\n"
    yield "| key | default | meaning |\n|---|---|---|"
    inner: dict[type[BaseModel], str] = {}
    for name, field in section.model_fields.items():
        meaning, default = " ".join((field.description or "").split()), ""
        if nested := _nested(field.annotation):
            target = described.get(nested) or inner.setdefault(nested, f"{path}.{name}".lstrip("."))
            meaning += f" See [{target}](#{target.replace('.', '')})."
        if field.is_required():
            default = "required"
        elif not isinstance(field.default, BaseModel):
            default = f"`{json.dumps(to_jsonable_python(field.default))}`"
        if name not in shared:
            yield (
                "| "
                + " | ".join(cell.strip().replace("|", "\\|") for cell in (f"`{name}`", default, meaning))
                + " |"
            )
    yield ""
    for nested, target in inner.items():
        yield from _section(target, nested, described)


def _nested(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_nested, typing.get_args(annotation))), None)


if __name__ == "__main__":
    print(reference(), end="")
