"""Slack, Teams, mail, a JSON webhook and whatever else Apprise reaches. Their secret URLs are never quoted."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType
from apprise.plugins.custom_json import NotifyJSON

from otel_deadline_processor.errors import SetupError
from otel_deadline_processor.outputs.notify import text
from otel_deadline_processor.outputs.notify.cause import Level
from otel_deadline_processor.outputs.notify.destination import Destination, Undelivered
from otel_deadline_processor.outputs.notify.news import News

_BETWEEN_URLS = re.compile(r"[\s,]+(?=[\"']?\w+://)")
_STATUS = re.compile(r"error=([1-5]\d\d)\b")
_MOST_UNITS = 100


class Service(Destination):
    """The `number`th service, at the Apprise URL `url`. If that is bad, raises a `SetupError` that names `source`."""

    takes_alerts = False

    def __init__(self, url: str, source: str, number: int, least: Level) -> None:
        # Apprise's log names hosts and recipients, and quotes a URL that it cannot read.
        log = logging.getLogger("apprise")
        log.propagate, log.handlers = False, [logging.NullHandler()]
        # Without the last two, Apprise would send from a pool that all destinations share and that delays exit.
        asset = AppriseAsset(app_id="otel-deadline", image_url_mask="", async_mode=False, service_timeout=0)
        try:
            plugin = Apprise.instantiate(url, asset=asset)
        except Exception:
            plugin = None
        if plugin is None:
            raise SetupError(f"{source} is not a URL that Apprise can use, such as slack://TOKEN_A/TOKEN_B/TOKEN_C")
        kind = re.sub(r"\W+", "_", type(plugin).__name__.removeprefix("Notify").lower())
        super().__init__(url, f"{kind}-{number}", least)
        self._plugin, self._apprise = plugin, Apprise(plugin, asset=asset)
        self._extras = dict(plugin.payload_extras) if isinstance(plugin, NotifyJSON) else {}

    def send(self, news: Sequence[News], stage_url: str, now: int) -> None:
        message = text.single(news[0], stage_url) if len(news) == 1 else text.summary(news, stage_url)
        if isinstance(self._plugin, NotifyJSON):
            self._plugin.payload_extras = self._extras | _data(news, stage_url)
        # The text is inert already. Converting it to Markdown would put backslashes in the link, and join the lines.
        markdown = self._plugin.resolve_format(NotifyFormat.TEXT) == NotifyFormat.MARKDOWN
        logged: list[str] = []
        delivered = self._apprise.notify(
            ("\n\n" if markdown else "\n").join(message.lines),
            message.title,
            _type(news),
            body_format=NotifyFormat.MARKDOWN if markdown else NotifyFormat.TEXT,
            log_callback=lambda entry, _: logged.append(entry.message),
        )
        if not delivered:
            status = _STATUS.search(" ".join(logged))
            raise Undelivered(f"HTTP {status[1]}" if status else "it cannot be reached, or refused the message")


def services(urls: Sequence[str], file: Path | None, least: Level) -> list[Service]:
    """A service for each of `urls` and each URL in `file`, wanting news from `least` up. Raises `SetupError`."""
    given = [(line, f"URL {number} of --notify") for number, line in enumerate(urls, 1)]
    if file:
        given += _lines(file)
    sources: dict[str, str] = {}
    for line, source in given:
        for url in _BETWEEN_URLS.split(line):
            sources.setdefault(url.strip().strip("\"',"), source)
    return [Service(url, source, number, least) for number, (url, source) in enumerate(sources.items(), 1)]


def _lines(file: Path) -> Iterator[tuple[str, str]]:
    """No error names the file, in case a URL was given in its place."""
    try:
        lines = [line.strip() for line in file.read_text(encoding="utf-8-sig").splitlines()]
    except OSError as error:
        raise SetupError(f"--notify-file cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError("--notify-file is not text in UTF-8") from None
    found = {number: line for number, line in enumerate(lines, 1) if line and not line.startswith("#")}
    if not found:
        raise SetupError("--notify-file holds no URL")
    for number, line in found.items():
        yield re.split(r"\s+#\s", line)[0], f"line {number} of --notify-file"


def _type(news: Sequence[News]) -> NotifyType:
    level = max((each.about.level for each in news if each.event == "firing"), default=None)
    return NotifyType.SUCCESS if level is None else NotifyType.FAILURE if level == Level.PAGE else NotifyType.WARNING


def _data(news: Sequence[News], stage_url: str) -> dict[str, Any]:
    """What a JSON webhook gets beside the words. These names are exact, and not inert."""
    units = [{**each.unit, "event": each.event, "link": text.link(stage_url, each.unit)} for each in news[:_MOST_UNITS]]
    ids = {
        event: [each.unit["operation_id"] for each in news if each.event == event] for event in ("firing", "cleared")
    }
    return {"units": units, **ids}
