"""What a run did, read from its journal."""

from typing import TYPE_CHECKING

from ..common.masking import Masker

if TYPE_CHECKING:
    from .run import Run


class Trace:
    def __init__(self, run: "Run") -> None:
        self.run = run
        self.entries = run.entries()
        mask = Masker(secret for entry in self.entries for secret in entry.data.get("secrets", ()))
        for entry in self.entries:
            entry.data = mask(entry.data)
