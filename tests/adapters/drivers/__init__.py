"""One scripted agent, built in each real framework. A driver is imported when it is asked for."""

import asyncio
import importlib
import inspect
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"
os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
os.environ["LANGSMITH_TRACING"] = "false"

FRAMEWORKS = {
    "pydantic": ("Pydantic AI", "pydantic", "PydanticDriver"),
    "openai": ("OpenAI Agents", "openai", "OpenAIDriver"),
    "create_agent": ("`create_agent`", "graphs", "AgentDriver"),
    "graph": ("Plain graph", "graphs", "GraphDriver"),
}
SECRET = "swordfish"
"""In every prompt, argument, result and exception. It must be in no receipt."""
CUT_OFF = f"{SECRET}, and then the tokens ran ou"


@dataclass
class Spec:
    script: Iterable
    """The model's turns: an answer, a list of (tool, item) calls, or an exception."""
    tools: dict[str, Callable] = field(default_factory=dict)
    """Functions of one item, plain or async."""
    name: str = "researcher"
    done: str | None = None
    limit: int | None = None
    """Model calls."""
    approve: tuple[str, ...] = ()
    recovers: bool = False
    """Whether a tool's error goes back to the model."""
    helper: "Spec | None" = None
    """A sub-agent, which is the tool `ask`."""
    successor: "Spec | None" = None
    """An agent to hand over to, with the tool `transfer`."""


class Driver:
    modes = ("sync", "async", "stream")

    def __init__(self, spec):
        self.spec = spec
        self.turns = iter(spec.script)
        self.build()

    def turn(self):
        turn = next(self.turns)
        if isinstance(turn, Exception):
            raise turn
        if isinstance(turn, str):
            return turn
        return [(os.urandom(8).hex(), tool, {"item": f"{SECRET}-{item}"}) for tool, item in turn]

    async def use(self, tool, item):
        result = self.spec.tools[tool](item)
        return await result if inspect.isawaitable(result) else result

    def call(self, mode, paused=None):
        """Return None or, after a pause, what to pass as `paused` to approve it. That can be pickled."""
        self.mode = mode
        return self.blocking(mode, paused) if mode.startswith("sync") else asyncio.run(self.acall(mode, paused))

    async def acall(self, mode, paused=None):
        self.mode, self.task = mode, asyncio.current_task()
        return await self.awaiting(mode, paused)

    def cancel(self):
        """As a user would, from a tool."""
        self.task.get_loop().call_soon_threadsafe(self.task.cancel)


def driver(framework):
    _, module, name = FRAMEWORKS[framework]
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
