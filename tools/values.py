"""Python values as JSON values, and a model's raw text as arguments."""

import json
import math
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from ..common.errors import ToolError
from ..common.jsontext import dumps
from .limits import Limits


class InvalidArguments(ToolError):
    """The message tells the model what was wrong and what is valid."""


class ExactFloat(float):
    """A JSON number that remembers its digits, in case a Decimal parameter wants them."""

    __slots__ = ("text",)
    text: str


def _exact(text: str) -> float:
    number = ExactFloat(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is not a finite number")
    number.text = text
    return number


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key!r} occurs twice")
            seen.add(key)
    return found


STRICT_JSON = json.JSONDecoder(parse_float=_exact, parse_constant=_exact, object_pairs_hook=_object)
decode_strictly = STRICT_JSON.decode


def parse_arguments(raw: Any, limits: Limits) -> dict[str, Any]:
    """The arguments that a model sent. Nothing is completed or repaired."""
    value = raw
    try:
        for _ in range(2):  # some servers encode the arguments twice
            if isinstance(value, str):
                check_size(value, limits)
                value = decode_strictly(value) if value.strip() else None
    except RecursionError:
        raise _too_deep(limits) from None
    except ValueError as error:
        raise InvalidArguments(
            f"The arguments are not valid JSON ({error}). Send the call again with one complete JSON object."
        ) from None
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise InvalidArguments("The arguments must be one JSON object that maps parameter names to values.")
    if not isinstance(raw, str) or raw.count("{") + raw.count("[") > limits.argument_depth:
        _check_depth(value, limits)
    return dict(value)


def raw_text(value: Any) -> str:
    """Arguments as JSON text, with each number's digits as the model wrote them."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{dumps(str(key))}:{raw_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(raw_text, value)) + "]"
    return value.text if isinstance(value, ExactFloat) else dumps(to_json(value))


def check_size(text: str, limits: Limits) -> None:
    if len(text) > limits.argument_size:
        raise InvalidArguments(
            f"The arguments are too large: {len(text):,} characters, and the limit is "
            f"{limits.argument_size:,}. Send less in one call."
        )


def _too_deep(limits: Limits) -> InvalidArguments:
    return InvalidArguments(
        f"The arguments are nested too deeply: the limit is {limits.argument_depth} levels."
    )


def _check_depth(value: Any, limits: Limits) -> None:
    level = [value]
    for _ in range(limits.argument_depth):
        children = (item.values() if isinstance(item, Mapping) else item for item in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
        if not level:
            return
    raise _too_deep(limits)


def to_json(value: Any, *, reveal: bool = False) -> Any:
    """Any value as a JSON value; what has no JSON form becomes text. `reveal` unwraps secrets."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if type(value) is ExactFloat:
        return float(value)
    if isinstance(value, dict | Mapping):
        return {_key(key): to_json(item, reveal=reveal) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item, reveal=reveal) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((to_json(item, reveal=reveal) for item in value), key=str)
    if reveal and isinstance(value, Secret | SecretStr | SecretBytes):
        return to_json(value.get_secret_value())
    if reveal and isinstance(value, BaseModel):
        return to_json(value.model_dump(by_alias=True, round_trip=True, warnings=False), reveal=True)
    try:
        return to_jsonable_python(value, fallback=_plain)
    except ValueError:  # bytes that are not UTF-8, or text with a lone surrogate inside a model
        return to_json(dict(value)) if isinstance(value, BaseModel) else str(value)


def _key(key: Any) -> str:
    return key if type(key) is str else str(to_json(key))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def result_to_json(value: Any) -> Any:
    """A tool's result as JSON. It never raises: the tool has done its work, whatever it returned."""
    try:
        return to_json(value)
    except Exception:
        return f"The call succeeded, and returned a {type(value).__name__} that cannot be shown."
