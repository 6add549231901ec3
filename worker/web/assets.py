"""The files that the page is made of."""

from pathlib import Path

STATIC = Path(__file__).with_name("static")
PAGE = STATIC / "index.html"
LAND_FILE = STATIC / "vendor" / "land.json"
