"""Reading the operator's TOML files."""

import tomllib
from pathlib import Path
from typing import Any

from otel_deadline_processor.errors import SetupError


def read_toml(path: Path) -> dict[str, Any]:
    """The document in the file at `path`. Raises `SetupError` if it cannot be read, or is not TOML."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from None
    except (UnicodeDecodeError, RecursionError):
        raise SetupError(f"{path}: not a TOML file in UTF-8") from None
    except ValueError as error:
        raise SetupError(f"{path}: not valid TOML: {error}") from None
