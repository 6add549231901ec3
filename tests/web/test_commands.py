"""From the commands that serve the map to the browser."""

import re
import signal
import subprocess
import uuid
from contextlib import contextmanager

import orjson
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from playwright.sync_api import expect

from scripts.worker_process import ROOT, SHOAL
from tests.web import snapshots


@contextmanager
def serving(*arguments):
    """Runs a command and gives the address that it prints. Ctrl-C must then end it cleanly."""
    with subprocess.Popen(
        [*SHOAL, *arguments, "--listen", "127.0.0.1:0"],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            printed = ""
            while not (url := re.search(r"http://[\d.:]+", printed)):
                line = process.stdout.readline()
                assert line, printed
                printed += line
            yield url[0]
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()


@pytest.fixture
def demo_url():
    with serving("demo", "--serve") as url:
        yield url


def test_a_click_on_a_representative_forgets_it_and_the_map_changes(page, demo_url):
    page.goto(demo_url)
    before = page.request.get(f"{demo_url}/snapshot").json()
    expect(page.locator("#points")).to_have_text(f"{before['points']:,}")

    # Nothing is drawn over the last marker.
    key = page.locator(".marker.kcenter").last.get_attribute("data-key")
    marker = page.locator(f'.marker[data-key="{key}"] .symbol')
    marker.click()

    expect(page.locator("#hint")).to_contain_text("gone from snapshot")
    expect(marker).to_have_count(0)
    expect(page.locator("#points")).to_have_text(f"{before['points'] - 1:,}")
    after = page.request.get(f"{demo_url}/snapshot")
    assert key.removeprefix("kcenter:") not in after.text()
    expect(page.locator(".marker.kcenter")).to_have_count(len(after.json()["kcenter"]["clusters"]))


def test_serve_waits_for_the_topic_and_then_follows_it(page, bootstrap):
    name, cluster = f"map-{uuid.uuid4().hex}", {"bootstrap.servers": bootstrap}
    topic, admin, producer = f"{name}.snapshots", AdminClient(cluster), Producer(cluster)
    with serving("serve", "--bootstrap", bootstrap, "--name", name) as url:
        page.goto(url)
        expect(page.locator("#status")).to_have_text("Waiting")
        admin.create_topics([NewTopic(topic, 1)])[topic].result()
        for points in (10, 20):
            producer.produce(topic, orjson.dumps(snapshots.world(points=points)), b"snapshot")
            assert producer.flush(30) == 0
            expect(page.locator("#points")).to_have_text(str(points))
        assert page.request.post(f"{url}/forget", data={"id": "fiji"}).status == 404
