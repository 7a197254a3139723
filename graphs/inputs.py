"""What a caller passes to `run`, as the graph's first update."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from pydantic import BaseModel, ValidationError

from ..common.errors import UsageError, did_you_mean, listing
from ..nodes.state_shape import StateShape, Update


def as_update(given: Any, shape: StateShape) -> dict[str, Any]:
    """Text or messages go to `messages`; a mapping or an object of the state's type gives state values."""
    if isinstance(given, str | BaseMessage | list | tuple):
        update = {"messages": given}
    elif isinstance(given, Mapping) and "role" in given and "content" in given and "role" not in shape.keys:
        update = {"messages": [given]}
    elif isinstance(given, Mapping | BaseModel):
        update = dict(given)
    elif dataclasses.is_dataclass(given):
        update = {field.name: getattr(given, field.name) for field in dataclasses.fields(given)}
    elif inspect.isawaitable(given):
        raise UsageError(f"The input is {given!r:.60}, which has not run yet. Put `await` before it.")
    else:
        raise UsageError(f"The input must be text, messages or a mapping of state values, not {given!r:.60}.")
    for key in (key for key in update if key not in shape.keys):
        hint = did_you_mean(key, shape.keys) or f" Its keys: {listing(shape.keys)}."
        raise UsageError(f"The input has {key!r}, which is not in the workflow's state.{hint}")
    if "messages" in update:
        messages = update["messages"]
        try:
            converted = convert_to_messages(messages if isinstance(messages, list) else [messages])
        except (ValueError, NotImplementedError) as error:
            raise UsageError(f"The input's messages cannot be read: {str(error).splitlines()[0]}") from None
        # LangGraph writes ids into the objects, which would make the same input look different next time.
        update["messages"] = [message.model_copy() for message in converted]
    return update


def validate(update: dict[str, Any], shape: StateShape, *, partial: bool) -> None:
    """For a pydantic state. With `partial`, earlier runs of the thread may have supplied the rest."""
    try:
        if isinstance(shape.schema, type) and issubclass(shape.schema, BaseModel):
            shape.for_user({"messages": [], **update})
    except ValidationError as error:
        faults = [fault for fault in error.errors() if not (partial and fault["type"] == "missing")]
        if faults:
            problems = listing(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults)
            raise UsageError(f"The input does not fit {shape.schema.__name__}: {problems}.") from None


def after_leftovers(
    update: dict[str, Any], shape: StateShape, values: Mapping[str, Any], leftovers: Sequence[Update]
) -> dict[str, Any]:
    """Put first what a failed or cancelled run had done, so that the thread does not forget it."""
    known = [(key, value) for key, value in leftovers if key in shape.keys]
    touched = {key for key, _ in known}
    state = shape.with_updates(
        values, [*known, *((key, value) for key, value in update.items() if key in touched)]
    )
    return update | dict(shape.replacing(key, state[key]) for key in touched)
