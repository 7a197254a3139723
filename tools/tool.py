"""What a tool is."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from types import MethodType
from typing import Any, Unpack, overload

from ..common.errors import DeclarationError, describe, did_you_mean, listing
from .context import ToolContext
from .functions import Rule, Signature, innermost, is_async, name_of
from .keys import EVERYTHING, READS_ANYTHING, WRITES_ANYTHING, Footprint, Key, Template, parse_key
from .options import Rate, ToolOptions, seconds, several
from .parameters import Arguments, Parameters, SchemaParameters
from .values import InvalidArguments

Handler = Callable[[Arguments, ToolContext], Any]
_KeySource = Template | Rule


class Tool:
    """A function that a model may call, with what it touches and the rules that guard it.

    Make one with `@tool` or `Tool.from_schema`. Calling it directly calls the plain function.
    """

    delegates = False
    """It is known to act only through other calls."""

    def __init__(
        self,
        handler: Handler,
        parameters: Parameters,
        options: ToolOptions,
        *,
        function: Callable[..., Any],
        is_async: bool,
        result_fields: list[str] | None = None,
    ) -> None:
        self.handler, self.parameters, self.options = handler, parameters, options
        self.function, self.is_async = function, is_async
        self.result_fields = result_fields or []
        self.name = self.__name__ = options["name"]
        self.description = self.__doc__ = options.get("description", "")
        self._check_options()

        self.reads, self.writes = self._keys("reads"), self._keys("writes")
        self.declares_writes = options.get("writes") is not None
        self.readonly = options.get("readonly", options.get("reads") is not None and not self.declares_writes)
        self.declared = self.readonly or self.declares_writes
        self.after = tuple(_name_of_tool(other) for other in several(options.get("after")))
        self.uses = tuple(as_tool(other) for other in options.get("uses", ()))

        self.delegates = self.delegates or bool(self.uses)

        self.idempotent = options.get("idempotent", False)
        self.repeatable = options.get("repeatable", False)
        self.untrusted = options.get("untrusted", False)
        self.timeout = options.get("timeout", 30.0)
        self.retries = options.get("retries", 0)
        self.concurrency = options.get("concurrency")
        self.rate = Rate.parse(options["rate_limit"]) if options.get("rate_limit") else None
        self.scopes = frozenset(several(options.get("scopes")))
        self.approvers = tuple(several(options.get("approvers")))
        self.expires = seconds(options.get("expires"))
        self.approval = (
            self._rule("approval") if callable(options.get("approval")) else options.get("approval")
        )
        self.reconcile, self.permit = self._rule("reconcile"), self._rule("permit")
        self._check = self._rule("check")
        self.when = self._rule("when", takes_arguments=False)

    def _check_options(self) -> None:
        options: Mapping[str, Any] = self.options
        known = ToolOptions.__annotations__
        problems = [
            f"there is no option {name!r}.{did_you_mean(name, known) or f' The options: {listing(known)}.'}"
            for name in options
            if name not in known
        ]
        if not isinstance(self.name, str) or not self.name.strip() or self.name == "<lambda>":
            problems.append("it needs a name. Pass name=...")
        if options.get("readonly") and options.get("writes") is not None:
            problems.append("it cannot have both readonly=True and writes=. Remove one.")
        for name, least in (("timeout", 1e-9), ("concurrency", 1), ("retries", 0)):
            value = options.get(name)
            if value is not None and not (isinstance(value, int | float) and value >= least):
                problems.append(f"{name}={value!r} must be a positive number.")
        if not (callable(options.get("approval")) or options.get("approval") in (None, True, False)):
            problems.append(
                "approval must be True, False or a function. Name who may decide with approvers=."
            )
        problems += [
            f"{name}= must be a plain function, not an async one."
            for name in ("reads", "writes", "check", "when")
            if callable(options.get(name)) and is_async(options[name])
        ]
        if problems:
            raise DeclarationError(problems, subject=f"Tool {self.name!r}")

    def _rule(self, option: str, function: Any = None, *, takes_arguments: bool = True) -> Rule | None:
        function = function or self.options.get(option)
        fields = self.parameters.shape.fields if takes_arguments else []
        return Rule(function, fields, f"Tool {self.name!r}: {option}=") if function else None

    def _keys(self, option: str) -> list[_KeySource]:
        specs = several(self.options.get(option))
        return [(callable(spec) and self._rule(option, spec)) or Template(spec) for spec in specs]

    @classmethod
    def from_schema(
        cls, spec: Mapping[str, Any], handler: Callable[..., Any], **options: Unpack[ToolOptions]
    ) -> "Tool":
        """A tool from an OpenAI tool definition. `handler` takes the arguments as keywords."""
        definition = spec.get("function", spec)
        if "name" not in definition and "name" not in options:
            raise DeclarationError("A tool definition needs a 'name', at its top or under 'function'.")
        declared = inspect.signature(handler).parameters.values() if inspect.isroutine(handler) else ()
        contexts = [p.name for p in declared if p.annotation in (ToolContext, "ToolContext")]
        return cls(
            lambda arguments, ctx: handler(**{**arguments.values, **dict.fromkeys(contexts, ctx)}),
            SchemaParameters(definition.get("parameters") or definition.get("input_schema") or {}),
            {"name": definition.get("name"), "description": definition.get("description") or "", **options},
            function=handler,
            is_async=is_async(handler),
        )

    def with_options(self, **options: Unpack[ToolOptions]) -> "Tool":
        """A copy with some options changed. Keys given here replace all that were declared."""
        kept: Any = dict(self.options)
        if options.keys() & {"readonly", "reads", "writes"}:
            kept = {
                name: value for name, value in kept.items() if name not in ("readonly", "reads", "writes")
            }
        return type(self)(
            self.handler,
            self.parameters,
            kept | options,
            function=self.function,
            is_async=self.is_async,
            result_fields=self.result_fields,
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool":
        """`@tool` on a method gives each object its own tool."""
        if instance is None or "self" not in self.parameters.shape.fields:
            return self
        bound = _from_function(MethodType(self.function, instance), self.options)
        getattr(instance, "__dict__", {})[name_of(self.function)] = bound
        return bound

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    def validate(self, arguments: dict[str, Any]) -> Arguments:
        """Raises `InvalidArguments`, with a message for the model."""
        try:
            valid = self.parameters.validate(arguments)
            if self._check and self._check(valid.values) is False:
                raise InvalidArguments("these values do not go together.")
        except Exception as error:
            reason = str(error) if isinstance(error, ValueError) else describe(error)
            raise InvalidArguments(f"Invalid arguments for {self.name}: {reason}") from None
        return valid

    @cached_property
    def base_tools(self) -> list["Tool"]:
        """The tools that a skill is built on: those in `uses`, or else those that its code names."""
        source = innermost(self.function)
        if self.uses or not inspect.isfunction(source):
            return list(self.uses)
        names = inspect.getclosurevars(source)
        named = (*names.nonlocals.values(), *names.globals.values())
        return [other for other in named if isinstance(other, Tool) and other is not self]

    @cached_property
    def key_parameters(self) -> list[str]:
        """The parameters that the key templates name."""
        return [
            name for key in self.reads + self.writes if isinstance(key, Template) for name in key.parameters
        ]

    @cached_property
    def fixed_footprint(self) -> Footprint | None:
        """The footprint of every call, where it does not depend on the arguments."""
        if not self.declared:
            return WRITES_ANYTHING
        if self.readonly and self.options.get("reads") is None:
            return READS_ANYTHING
        varies = self.key_parameters or any(isinstance(key, Rule) for key in self.reads + self.writes)
        return None if varies else self._footprint({}, None)

    def footprint(self, valid: Arguments | None, literal: dict[str, Any]) -> Footprint:
        """What a call touches. Without `valid`, only what its `literal` arguments show is known."""
        if self.fixed_footprint:
            return self.fixed_footprint
        names = [name for name in self.key_parameters if name in self.parameters.shape.fields]
        source = valid.final if valid else literal
        known = {
            name: source[name] if valid and name in source else self.parameters.known(name, source)
            for name in names
        }
        return self._footprint(known, valid)

    def _footprint(self, known: dict[str, Any], valid: Arguments | None) -> Footprint:
        return Footprint(_fill(self.reads, known, valid), _fill(self.writes, known, valid))


def _fill(sources: list[_KeySource], known: dict[str, Any], valid: Arguments | None) -> dict[Key, str]:
    keys: dict[Key, str] = {}
    for source in sources:
        if isinstance(source, Template):
            texts = source.fill(known)
        else:
            try:
                found = source(valid.values) if valid else ""
                texts = [found] if isinstance(found, str) else [str(text) for text in found]
            except Exception:
                texts = [""]
        for text in texts:
            key = parse_key(text)
            keys[key] = text if key != EVERYTHING else ""
    return keys


def _name_of_tool(other: Any) -> str:
    return other if isinstance(other, str) else getattr(other, "name", None) or name_of(other)


def _from_function(function: Callable[..., Any], options: ToolOptions) -> Tool:
    name = options.get("name") or name_of(function)
    signature = Signature(function, name)
    return Tool(
        lambda arguments, ctx: signature.call(arguments.values, ctx),
        signature.parameters,
        {"description": signature.description, **options, "name": name},
        function=function,
        is_async=is_async(function),
        result_fields=signature.result_fields,
    )


def as_tool(source: Any, **options: Unpack[ToolOptions]) -> Tool:
    """A Tool from a function, a LangChain tool, a workflow, or a Tool."""
    if isinstance(source, Tool):
        return source.with_options(**options) if options else source
    if hasattr(source, "tool_call_schema"):
        from .langchain import from_langchain

        return from_langchain(source, options)
    if hasattr(source, "as_tool"):
        return as_tool(source.as_tool(), **options)
    if callable(source):
        return _from_function(source, options)
    remedy = "Use Tool.from_schema(spec, handler)." if isinstance(source, Mapping) else "Pass a function."
    raise DeclarationError(f"A {type(source).__name__} is not a tool: {source!r:.80}. {remedy}")


@overload
def tool(function: Callable[..., Any], /, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Any], Tool]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Tool | Callable[[Any], Tool]:
    """Declare a tool. Without `readonly`, `reads` or `writes` it may write anything, so it runs alone."""
    if function is None:
        return lambda source: as_tool(source, **options)
    return as_tool(function, **options)
