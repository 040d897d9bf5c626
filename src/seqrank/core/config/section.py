"""The base class of config sections. It rejects unknown keys, and suggests the closest known one."""

import difflib
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationInfo, model_validator

# The validation context of a config that a run stored. Keys that another release added are ignored, so
# that replicas keep following a workspace while an upgrade rolls out.
STORED = "stored"


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
        hide_input_in_errors=True,  # a refused URL may hold a password
    )

    @model_validator(mode="before")
    @classmethod
    def _suggest_keys(cls, given: Any, info: ValidationInfo) -> Any:
        if given is None:  # a YAML heading with every line under it commented out
            return {}
        if info.context == STORED and isinstance(given, dict):
            return {key: value for key, value in given.items() if key in cls.model_fields}
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                close = difflib.get_close_matches(str(key), cls.model_fields, n=1)
                hint = f'Did you mean "{close[0]}"?' if close else f"Keys: {', '.join(cls.model_fields)}."
                raise ValueError(f'unknown key "{key}". {hint}')
        return given
