"""The `otel-deadline` command."""

import sys
from importlib.util import find_spec

from otel_deadline_processor import doctor
from otel_deadline_processor.errors import SetupError, Unavailable

_EXTRA = ("aiohttp", "jinja2", "msgspec", "prometheus_client", "rich", "typer", "zlib_ng")


def main() -> None:
    if not all(map(find_spec, _EXTRA)):
        if sys.argv[1:2] == ["doctor"]:
            sys.exit(doctor.main(sys.argv[2:]))
        sys.exit("otel-deadline: this command needs the `processor` extra: pip install 'otel-deadline[processor]'")
    from otel_deadline_processor.cli import app

    try:
        app(prog_name="otel-deadline")
    except (SetupError, Unavailable) as error:
        sys.exit(f"otel-deadline: {error}")


if __name__ == "__main__":
    main()
