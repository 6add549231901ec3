"""The manual's examples run, and what it names exists."""

import csv
import os
import re
import subprocess
import sys
from ast import literal_eval
from pathlib import Path

import orjson
import pytest

from scripts.worker_process import PATIENCE_S, ROOT
from tests.schemas import validate
from worker.cli.options import OPTIONS
from worker.config.values import flag_name

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES
        if not page.name.startswith("guide-")
        for number, code in enumerate(blocks(page, "python"))
    ],
)
def test_python_examples_run(code):
    exec(code, {})


def run_commands(page, broker, folder):
    """Runs a page's shell blocks in order, with its Python blocks saved under their names."""
    for code in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", code):
            (folder / named[1]).write_text(code)
    commands = "".join(block for block in blocks(page, "sh") if not block.startswith("scripts/"))
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "SHOAL_BOOTSTRAP": broker.bootstrap,
        "SHOAL_HTTP": "127.0.0.1:0",
    }
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", f'trap "kill \\$(jobs -p); wait" EXIT\n{commands}'],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readmes_commands_run(local_broker, tmp_path):
    (tmp_path / "worker").symlink_to(ROOT / "worker")
    output = run_commands(README, local_broker, tmp_path)

    assert '"request":"dsr-981"' in output
    assert output.count("Representatives") == 2
    assert len((tmp_path / "members.csv").read_text().splitlines()) > 10
    assert len((tmp_path / "labels.csv").read_text().splitlines()) == 3885


def test_the_guide_to_cities(local_broker, tmp_path):
    output = run_commands(ROOT / "docs/guide-cities.md", local_broker, tmp_path)

    assert re.search(r"graz hotspot \d+ appeared", output)
    zones = [literal_eval(bounds) for bounds in re.findall(r"zone \d+ (.*)", output)]
    assert any(
        west < 15.417 < east and south < 47.072 < north for west, south, east, north in zones
    )


def test_the_guide_to_spam(local_broker, tmp_path):
    run_commands(ROOT / "docs/guide-spam.md", local_broker, tmp_path)
    removed = csv.DictReader((tmp_path / "campaign.csv").read_text().splitlines())

    assert {row["id"] for row in removed} == {f"post-{n}" for n in range(0, 2000, 40)}


@each_page
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text()
    links = [link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)]+)\)", text)]
    targets = [(page.parent / path if path else page, anchor) for path, _, anchor in links]
    targets += [
        (ROOT / path, "")
        for path in re.findall(r"`((?:tests|scripts|deploy|worker|algorithms)/[\w./-]*)`", text)
    ]

    broken = [
        (target.name, anchor)
        for target, anchor in targets
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in README.read_text()] == []


def test_every_setting_is_documented_with_its_default():
    rows = [line.split("|") for line in (ROOT / "docs/settings.md").read_text().splitlines()]
    for key, option in OPTIONS.items():
        (row,) = (row for row in rows if len(row) == 5 and f"`{flag_name(key)}`" in row[1])
        assert option.default is None or row[2].strip() == f"`{option.default}`"


def test_the_examples_of_output_keep_to_their_schemas():
    examples = blocks(ROOT / "docs/snapshots.md", "json")
    for name, example in zip(("snapshot", "assignment", "receipt"), examples, strict=True):
        validate(name, orjson.loads(example))
