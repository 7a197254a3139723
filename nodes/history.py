"""What the messages from before a visit mean for its calls."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from ..state.conversation import UNTRUSTED_SOURCE
from ..tools.toolset import Toolset
from .session import Session


def evidence_in(messages: Sequence[BaseMessage]) -> list[Any]:
    """Where a real id can come from: what the user or the system said, and successful results."""
    found: list[Any] = [str(message.text) for message in messages if message.type in ("human", "system")]
    for message in messages:
        if isinstance(message, ToolMessage) and message.status == "success":
            try:
                found.append(json.loads(message.text))
            except ValueError:
                found.append(str(message.text))
    return found


def distrust_history(session: Session, tools: Toolset, messages: Sequence[BaseMessage]) -> None:
    """An application that passes the whole conversation in each time must not shed its untrusted text."""
    for message in messages:
        if source := message.additional_kwargs.get(UNTRUSTED_SOURCE):
            session.distrust(source)
        elif isinstance(message, ToolMessage) and message.status == "success":
            tool = tools.find(message.name or "")
            if tool and tool.untrusted:
                session.distrust(tool.name)
