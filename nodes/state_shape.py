"""A workflow's state: its keys, its reducers, and the form in which the user's code gets it."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

from langgraph.channels import BaseChannel, LastValue
from langgraph.types import Overwrite
from pydantic import BaseModel, PydanticUserError, TypeAdapter

from ..common.errors import RunFailure, did_you_mean, listing
from ..state.checkpoints import Deltas
from ..state.packing import snapshot
from ..state.run import LEDGER

Update = tuple[str, Any]


class StateShape:
    def __init__(
        self, schema: Any, channels: Mapping[str, BaseChannel[Any, Any, Any]], declared: Iterable[str]
    ) -> None:
        self.schema, self._channels, self._declared = schema, channels, list(declared)
        self.keys = [key for key in channels if key != LEDGER]
        self._is_model = isinstance(schema, type) and issubclass(schema, BaseModel)

    def has_reducer(self, key: str) -> bool:
        return not isinstance(self._channels[key], LastValue)

    def replacing(self, key: str, value: Any) -> Update:
        """An update that sets the key, whatever its reducer."""
        return key, Overwrite(value) if self.has_reducer(key) else value

    def convert(self, key: str, value: Any) -> Any:
        """A JSON value as the key's type. Raises pydantic's `ValidationError`."""
        if self._is_model:
            field = self.schema.model_fields[key]
            constrained: Any = Annotated[field.annotation, *field.metadata, None]
            return TypeAdapter(constrained).validate_python(value)
        try:
            return TypeAdapter(self._channels[key].ValueType).validate_python(value)
        except PydanticUserError:  # a type that pydantic does not know
            return value

    def blank(self, key: str) -> dict[str, Any]:
        """The input that empties a key, if the state has it and can do without it."""
        field = self.schema.model_fields.get(key) if self._is_model else None
        if key not in self.keys or self.has_reducer(key) or (field and field.is_required()):
            return {}
        return {key: field and field.get_default(call_default_factory=True)}

    def for_user(self, values: Mapping[str, Any]) -> Any:
        """A copy, because a change in place would be lost on resuming."""
        copied = {key: snapshot(value) for key, value in values.items() if key != LEDGER}
        if self._is_model or dataclasses.is_dataclass(self.schema):
            return self.schema(**{key: copied[key] for key in self._declared if key in copied})
        return copied

    def with_updates(self, values: Mapping[str, Any], updates: Sequence[Update]) -> dict[str, Any]:
        """The state after these updates, with the schema's defaults for what was never written."""
        merged = {key: self._whole(key, value) for key, value in values.items()}
        channels: dict[str, BaseChannel[Any, Any, Any]] = {}
        for key, value in self.checked(updates):
            if key not in channels:
                empty = self._channels[key]
                channels[key] = (
                    empty.from_checkpoint(snapshot(merged[key])) if key in merged else empty.copy()
                )
            channels[key].update([value])
        fields = self.schema.model_fields.items() if self._is_model else ()
        defaults = {
            key: f.get_default(call_default_factory=True)
            for key, f in fields
            if not f.is_required() and key not in merged
        }
        return defaults | merged | {key: channel.get() for key, channel in channels.items()}

    def _whole(self, key: str, value: Any) -> Any:
        if key not in self._channels or not (
            isinstance(value, Deltas) or hasattr(self._channels[key], "replay_writes")
        ):
            return value
        history: Any = value.history if isinstance(value, Deltas) else {"seed": value, "writes": []}
        channel: Any = self._channels[key].from_checkpoint(history.get("seed"))
        channel.replay_writes(history["writes"])
        return channel.get()

    def checked(self, updates: Sequence[Update]) -> Sequence[Update]:
        for key, _ in updates:
            if key not in self.keys:
                raise RunFailure(
                    f"The state has no key {key!r} to update.{did_you_mean(key, self.keys)} "
                    f"Its keys: {listing(self.keys)}. Add it to the state's schema, and resume the run."
                )
        return updates

    def as_one_step(self, updates: Sequence[Update]) -> list[Update]:
        """LangGraph takes one value a step for a key with no reducer, so the last one stands."""
        last = {key: place for place, (key, _) in enumerate(self.checked(updates))}
        return [
            (key, value)
            for place, (key, value) in enumerate(updates)
            if last[key] == place or self.has_reducer(key)
        ]
