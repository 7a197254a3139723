"""The workflows that one worker or service stands for."""

from collections.abc import Iterable, Mapping

from toolweave import Workflow
from toolweave.common.errors import UsageError, listing

Workflows = Workflow | Iterable[Workflow] | Mapping[str, Workflow]


class Served(dict[str, Workflow]):
    """Workflows by name, checked, and all on one database."""

    def __init__(self, workflows: Workflows) -> None:
        if isinstance(workflows, Workflow):
            workflows = [workflows]
        for flow in workflows.values() if isinstance(workflows, Mapping) else workflows:
            if not isinstance(flow, Workflow):
                raise UsageError(f"Only a Workflow can be served, not {flow!r:.60}.")
            if self.setdefault(flow.name, flow) is not flow:
                raise UsageError(f"Two workflows are named {flow.name!r}. Rename one.")
            _ = flow.compiled
        if not self:
            raise UsageError("There is no workflow to serve. Pass at least one.")
        databases = {flow.database.name: flow.database for flow in self.values()}
        if len(databases) > 1:
            raise UsageError(
                f"The workflows use several databases: {listing(databases)}. Give them one, with --db or "
                "flow.replace(db=...), or serve them from separate processes."
            )
        (self.database,) = databases.values()
