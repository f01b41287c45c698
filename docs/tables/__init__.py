"""The reference tables in the docs, generated from the code's own definitions: `make docs`.

A page marks a table with `<!-- table: module.function -->` and `<!-- end -->`. The function, in a module of this
package, yields the header and then the rows. For anything but a table, it returns the Markdown itself.
"""

import importlib
import re
from pathlib import Path

_ROOT = Path(__file__).parents[2]
PAGES = sorted(_ROOT.glob("docs/*.md"))
NOTES = [
    _ROOT / "CONTRIBUTING.md",
    _ROOT / "collector-config/README.md",
    _ROOT / "otel_deadline/judge/README.md",
    _ROOT / "otel_deadline/loops/README.md",
    _ROOT / "processor/otel_deadline_processor/engine/policy/README.md",
    _ROOT / "tests/trust/README.md",
]
"""Pages for maintainers, which stand beside the code."""
_MARKED = re.compile(r"(<!-- table: (\w+)\.(\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(match: re.Match[str]) -> str:
    opening, module, function, closing = match.groups()
    content = getattr(importlib.import_module(f"{__name__}.{module}"), function)()
    if isinstance(content, str):
        return opening + content + closing
    header, *rows = content
    lines = (
        " | ".join(str(cell).replace("|", r"\|") for cell in row) for row in (header, ["---"] * len(header), *rows)
    )
    return opening + "".join(f"| {line} |\n" for line in lines) + closing


def refreshed(page: Path) -> str:
    return _MARKED.sub(_table, page.read_text(encoding="utf-8"))
