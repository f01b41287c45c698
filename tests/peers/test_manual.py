import ast
import inspect
import re

import pytest
from a2a.types import Message, Part, Role, SendMessageRequest

from tests.peers import services
from tests.peers.support import ends_as, finished
from tests.servers import ROOT

BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/peers.md").read_text(encoding="utf-8"), re.DOTALL)
EXAMPLES = list(zip(BLOCKS[::2], BLOCKS[1::2], strict=True))


@pytest.mark.anyio
@pytest.mark.parametrize(("callee", "caller"), EXAMPLES, ids=["http", "mcp", "a2a"])
async def test_the_examples_make_a_handoff(captured, serve, callee, caller):
    def build(url):
        names = {"__name__": "example", "executor": services.Researcher(), "card": services.card_of(url)}
        exec(callee, names)
        return names["app"]

    code = compile(caller.replace("http://research:8000", serve(build)), "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    message = Message(message_id="1", role=Role.ROLE_USER, parts=[Part(text="tides")])
    if inspect.iscoroutine(running := eval(code, {"request": SendMessageRequest(message=message)})):
        await running
    ends_as(captured, finished("brief", "handoff"), finished("research"))
