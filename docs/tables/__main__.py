"""Rewrite the generated tables of the pages named, or of every page."""

import sys
from pathlib import Path

from docs.tables import NOTES, PAGES, refreshed

for page in [*map(Path, sys.argv[1:])] or [*PAGES, *NOTES]:
    page.write_text(refreshed(page), encoding="utf-8")
