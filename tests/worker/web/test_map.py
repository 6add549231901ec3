"""The page's map, in headless Chromium."""

import io
import math
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import orjson
import pytest
from matplotlib.image import imsave
from playwright.sync_api import expect

from tests.worker.web import snapshots
from tests.worker.web.snapshots import HTML_ID

MIDDLE = (860, 360)


def mark(page, kind, key):
    return page.locator(f".mark.{kind}[data-key={orjson.dumps(key).decode()}]")


def box(page, kind, key):
    """The middle and size of a shape, without its stroke."""
    return mark(page, kind, key).evaluate("""shape => {
        const {x, y, width, height} = shape.getBoundingClientRect();
        return [x + width / 2, y + height / 2, shape.getBBox().width, shape.getBBox().height];
    }""")


def position(page, key):
    return box(page, "dot", key)[:2]


def metres_a_pixel(page):
    bar = page.locator(".leaflet-control-scale-line")
    number, unit = bar.inner_text().split()
    return float(number) * {"m": 1, "km": 1000}[unit] / bar.bounding_box()["width"]


@pytest.fixture
def tile_server():
    """A server of blank tiles. Gives its URL template, and the paths and referrers it was sent."""
    imsave(tile := io.BytesIO(), [[0]])
    requests = []

    class Tiles(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["Referer"], self.headers["Authorization"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(tile.getvalue())

    with ThreadingHTTPServer(("127.0.0.1", 0), Tiles) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/{{z}}/{{x}}/{{y}}.png", requests
        server.shutdown()


def test_a_basemap_is_loaded_for_the_place_in_view(serve, page, tile_server):
    url, requests = tile_server
    site = serve(snapshots.city(), basemap=url, basemap_credit="<b>Ours</b>")
    page.goto(f"{site.url}/#map=12/40.758/-73.986")
    expect(page.locator('.leaflet-tile-loaded[src$="/12/1206/1539.png"]')).to_be_visible()
    assert ("/12/1206/1539.png", f"{site.url}/", None) in requests  # The tile of Times Square.
    assert {path.split("/")[1] for path, *_ in requests} == {"12"}
    expect(page.locator("#credit")).to_have_text("<b>Ours</b>")
    expect(page.locator("#streets")).to_be_hidden()


def test_the_default_streets_are_asked_for_only_after_a_press(serve, page):
    site = serve(snapshots.city())
    for link in ("/?streets", "/"):
        page.goto(site.url + link)
        expect(page.locator(".outline")).to_have_count(3)
    assert page.blocked == []
    page.get_by_role("button", name="Load streets from tile.openstreetmap.org").click()
    expect(page.locator("#credit")).to_have_text("No tiles came from tile.openstreetmap.org")
    assert {url.split("/")[2] for url in page.blocked} == {"tile.openstreetmap.org"}
    page.get_by_role("button", name="Hide streets").click()
    expect(page.get_by_role("button", name="Load streets")).to_be_visible()
    expect(page.locator(".leaflet-tile")).to_have_count(0)
    page.blocked.clear()


def test_a_city_opens_where_most_points_are_and_a_hotspot_is_its_outline(visit):
    page, _ = visit(snapshots.city())
    x, y, width, _ = box(page, "outline", "denstream:0")
    # 1,516 m between the outermost micro-clusters, and 250 m beyond each.
    assert width * metres_a_pixel(page) == pytest.approx(2016, rel=0.03)
    assert width > 150
    expect(page.locator(".land")).to_have_count(0)
    expect(page.locator(".label")).to_have_text(["0", "1"])
    row = page.locator("tbody tr").first
    assert row.locator("td").all_inner_texts() == [
        "0",
        "9,000",
        "+12%",
        "18 min",
        "40.750, -73.990",
    ]
    swatch = row.locator("td").first.evaluate("at => getComputedStyle(at, '::before').background")
    assert (
        mark(page, "outline", "denstream:0").evaluate("at => getComputedStyle(at).fill") in swatch
    )

    page.mouse.click(x + 0.4 * width, y)
    expect(row).to_have_attribute("aria-current", "true")
    assert page.locator("dd").all_inner_texts() == [
        "40.75000, -73.99000",
        "9,000 in 10 micro-clusters",
        "18 min, since 2026-01-05 09:41:07 UTC",
        "+12% a minute",
        f"{snapshots.LONG_ID}0-0\n{snapshots.LONG_ID}0-1",
    ]
    expect(page.locator("#street-map")).to_have_attribute("href", re.compile("40.75.*-73.99"))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy coordinates").click()
    expect(page.locator("#message")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == "40.75000, -73.99000"

    page.get_by_role("button", name="All", exact=True).click()
    expect(mark(page, "label", "denstream:2")).to_be_attached()


def test_a_small_hotspot_inside_a_later_large_one_can_be_clicked(visit):
    small = {1: [[0.0, 0.0]]}
    large = {2: [[0.001 * step, 0.0] for step in range(-3, 4)]}
    page, site = visit(snapshots.snapshot(denstream=snapshots.denstream(small, 100)))
    expect(page.locator(".outline")).to_have_count(1)
    site.snapshot = snapshots.snapshot(denstream=snapshots.denstream(small | large, 100))
    expect(page.locator(".outline")).to_have_count(2)
    x, y, width, _ = box(page, "outline", "denstream:1")
    page.mouse.click(x + width / 4, y)
    expect(page.locator("#details-title")).to_have_text("Hotspot 1")


def test_the_url_brings_back_the_view_and_holds_no_id(visit):
    page, _ = visit(snapshots.world())
    page.get_by_label("Means").uncheck()
    page.locator("tbody tr").click()
    before = box(page, "outline", "denstream:3")
    page.reload()
    assert box(page, "outline", "denstream:3") == pytest.approx(before, abs=2)
    expect(page.locator("#details-title")).to_have_text("Hotspot 3")
    expect(page.locator(".mark.kmeans")).to_have_count(0)
    page.get_by_role("button", name="Representatives").click()
    page.get_by_role("cell", name="fiji").click()
    assert "fiji" not in page.url


def test_a_row_shows_its_hidden_layer_and_fit_needs_a_layer(visit):
    page, _ = visit(snapshots.city())
    page.get_by_label("Hotspots").uncheck()
    expect(page.get_by_role("button", name="Fit")).to_be_disabled()
    page.locator("tbody tr").last.click()
    expect(page.get_by_label("Hotspots")).to_be_checked()
    assert box(page, "outline", "denstream:2")[:2] == pytest.approx(MIDDLE, abs=3)


def test_only_the_button_forgets_and_an_id_with_html_stays_text(visit):
    forgotten = []
    page, site = visit(snapshots.world(), forget=forgotten.append)
    dot = mark(page, "dot", f"kcenter:{HTML_ID}")
    dot.hover()
    expect(page.locator(".leaflet-tooltip")).to_contain_text(HTML_ID)
    dot.dblclick()
    expect(page.locator("#details-title")).to_have_text(HTML_ID)
    expect(page).to_have_url(re.compile("map="))
    assert page.locator("b, img[src=x]").count() == 0

    page.get_by_role("row", name="bold").press("Enter")
    expect(page.locator("#forget")).to_be_enabled()
    for _ in range(4):
        page.keyboard.press("Tab")
    assert forgotten == []
    with page.expect_response("**/forget"):
        page.keyboard.press("Enter")
    assert forgotten == [HTML_ID]

    site.snapshot = snapshots.world(sequence=8, kcenter=snapshots.kcenter({"new": [0, 0]}, 1e6))
    expect(page.locator("#message")).to_contain_text("gone from snapshot 8")
    page.wait_for_function("() => !document.body.innerHTML.includes('onerror')")


@pytest.mark.parametrize("center", [[180, -17], [18, 69.6]], ids=str)
def test_a_circle_is_round_and_true_to_the_scale_bar(visit, center):
    page, _ = visit(snapshots.snapshot(kcenter=snapshots.kcenter({"a": center}, 3000.0)))
    *middle, width, height = box(page, "cover", "kcenter:a")
    assert middle == pytest.approx(position(page, "kcenter:a"), abs=2)
    assert [width, height] == pytest.approx([6000 / metres_a_pixel(page)] * 2, rel=0.03)


@pytest.mark.parametrize("scale", [1e-6, 1e9])
def test_the_plane_keeps_its_shape_and_can_be_moved(visit, scale):
    page, _ = visit(snapshots.plane(scale))
    origin, east, north = (position(page, f"kcenter:{at}") for at in ("origin", "east", "north"))
    side = east[0] - origin[0]
    assert side > 300
    assert north == pytest.approx((origin[0], origin[1] - side), abs=2)

    page.get_by_label("Zoom out").click()
    expect(page).to_have_url(re.compile("map="))
    gap = math.dist(position(page, "kcenter:origin"), position(page, "kcenter:east"))
    assert gap == pytest.approx(side / 2, abs=2)
    page.get_by_role("button", name="Fit").click()
    assert position(page, "kcenter:origin") == pytest.approx(origin, abs=2)


def test_a_path_crosses_the_antimeridian_the_short_way(visit):
    page, _ = visit(snapshots.trips())
    expect(page.locator("#proof")).to_contain_text("Every live path")
    _, _, width, height = box(page, "path", "kcenter:over")
    assert width == pytest.approx(height, rel=0.1)
    assert width > 20


def test_the_map_works_without_its_coastline(serve, page):
    page.route("**/land.json", lambda route: route.abort())
    page.goto(serve(snapshots.world()).url)
    expect(page.locator("#credit")).to_have_text("The coastline could not be loaded")
    expect(page.locator("#status")).to_have_text("Live")
    expect(page.locator(".dot.kcenter")).to_have_count(3)
