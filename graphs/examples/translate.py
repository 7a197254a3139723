"""Translate a document, and mail it once a person has read the translation.

The model has no tool that sends. It only drafts, and the graph sends what the gate approved.
"""

from email.message import EmailMessage
from pathlib import Path
from typing import Annotated, Any

from langgraph.constants import END, START
from langgraph.graph import MessagesState
from pydantic import BaseModel, Field

from ...nodes import Gate, ToolCall, ToolGroup
from ...tools.context import ToolContext
from ...tools.standard.files import file_tools
from ...tools.tool import tool
from ..workflow import Workflow

REQUEST = "Translate notice.txt into French and mail it to camille@example.com."
_DRAFT = {"to": "camille@example.com", "subject": "Fermeture", "body": "Le bureau est fermé vendredi."}
SCRIPT: list[Any] = [
    [{"name": "read_file", "arguments": {"path": "notice.txt"}}],
    [{"name": "final_answer", "arguments": _DRAFT}],
]


class Mail(BaseModel):
    to: Annotated[str, Field(pattern=r"^[^@\s,]+@[^@\s,]+$", description="One address.")]
    subject: Annotated[str, Field(pattern=r"^[^\r\n]+$")]
    body: Annotated[str, Field(description="The whole translation.")]


class State(MessagesState):
    mail: Mail
    receipt: str


def build(model: Any, folder: Path, db: Any = None) -> Workflow:
    """It reads `folder`/documents and delivers mail to `folder`/outbox; `db` is where the runs go."""
    documents, outbox = folder / "documents", folder / "outbox"
    for place in (documents, outbox):
        place.mkdir(exist_ok=True)
    if not (documents / "notice.txt").exists():
        (documents / "notice.txt").write_text("The office is closed on Friday.\n")

    @tool(writes="outbox", idempotent=True)
    def send_mail(mail: Mail, ctx: ToolContext) -> str:
        """Put a mail into the outbox."""
        message = EmailMessage()
        message["To"], message["Subject"] = mail.to, mail.subject
        message.set_content(mail.body)
        (outbox / f"{ctx.idempotency_key}.eml").write_bytes(bytes(message))
        return f"The mail to {mail.to} is in the outbox."

    task = "Read the document, translate it faithfully, and answer with the mail to send."
    flow = Workflow("translate", model=model, state=State, db=db, instructions=task)
    flow.add_node("draft", ToolGroup(file_tools(documents, readonly=True), output=Mail, into="mail"))
    flow.add_node("review", Gate("Send this translation?", show="mail"))
    flow.add_node("send", ToolCall(send_mail, into="receipt"))
    return (
        flow.add_edge(START, "draft")
        .add_edge("draft", "review")
        .add_edge("review", "send")
        .add_edge("send", END)
    )
