"""`scan map`, and the map's behaviour in the file that it writes."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from app.reports.atlas import render_map_file
from scan_core import Library
from scan_core.data.files import PhotoFile
from scan_core.progress import ignore_progress
from scan_core.services.atlas_photos import AtlasPhoto
from scan_core.taxonomy import load_conditions
from tests.app.browser import TIMEOUT_MS
from tests.app.map_browser import click_map_target, evaluate_map, wait_for_map
from tests.atlas.synthetic_atlas import create_atlas
from tests.fakes import create_jpeg

MARKUP = "</script><img src=x onerror=alert(1)>"


@pytest.fixture
def open_file(browser, tmp_path):
    """Return a function that opens HTML in an offline browser. A script error or a dialog fails the test."""
    errors = []
    with browser.new_context(offline=True, viewport={"width": 1280, "height": 900}) as context:

        def open_html(html):
            (path := tmp_path / "opened.html").write_text(html, encoding="utf-8")
            page = context.new_page()
            page.set_default_timeout(TIMEOUT_MS)
            for event in ("pageerror", "dialog", "requestfailed"):
                page.on(event, lambda error: errors.append(error))
            page.goto(path.as_uri())
            wait_for_map(page, "true")
            return page

        yield open_html
    assert errors == []


def create_wide_atlas():
    """Return an atlas of 48 clinical conditions with two points each, in families along a grid."""
    conditions = sorted(load_conditions(), key=lambda condition: condition.family)[:48]
    atlas, labels = create_atlas(), np.arange(96) // 2
    features = np.hstack([atlas.features[:, :-1], np.full((96, 1), -1, np.float32)])
    positions = np.stack([labels % 7 / 3 - 1 + np.arange(96) % 2 / 50, labels // 7 / 3 - 1], axis=1)
    return replace(
        atlas,
        conditions=[condition.name for condition in conditions],
        labels=labels,
        clusters=labels,
        cluster_labels=np.arange(48),
        descriptions=[""] * 48,
        features=features,
        positions=np.stack([positions, -positions]),
    )


def test_the_command_writes_a_searchable_offline_file(scan, open_file, tmp_path, model):
    path = tmp_path / "map.html"
    assert "scan download" in scan("map", "--out", path, "--with-photos")[2]
    assert "does not exist" in scan("map", "--out", path, "--photos", tmp_path / "absent")[2]
    assert scan("map", "--out", path)[0] == 0
    page = open_file(path.read_text(encoding="utf-8"))
    assert evaluate_map(page, "map.model.atlasPoints.length") == len(model.atlas.ids)
    for query, name in [
        ("BCC", "Basal cell carcinoma"),
        ("moles", "Melanocytic nevus"),
        ("seborrhoeic k", "Seborrheic"),
    ]:
        page.get_by_label("Find a condition").fill(query)
        expect(page.locator("#map-matches li").first).to_contain_text(name)


def test_the_command_does_not_overwrite_another_file(scan, tmp_path):
    (path := tmp_path / "photo.jpg").write_bytes(create_jpeg(0, 0))
    assert scan("map", "--out", path)[0] != 0
    assert path.read_bytes() == create_jpeg(0, 0)


def test_zooming_shows_families_then_conditions_then_photos(open_file):
    atlas, photo = create_wide_atlas(), AtlasPhoto(PhotoFile.from_bytes("a.jpg", create_jpeg(0, 0)), "A clinic, CC-0")
    page = open_file(render_map_file(atlas, None, dict.fromkeys(range(96), photo), ignore_progress))
    list_labels = "!map.overlay.frame && map.overlay.targets.flatMap((target) => target.label?.text ?? [])"
    assert set(wait_for_map(page, list_labels)) < {condition.family for condition in load_conditions()}
    assert evaluate_map(page, "map.overlay.thumbnails.length") == 0
    expect(page.get_by_role("button", name="Dermoscopic")).to_be_hidden()

    x, y = evaluate_map(page, "map.overlay.toPixels(map.model.atlasPoints[95])")
    page.locator(".map-plot").hover(position={"x": x, "y": y})
    expect(page.locator(".map-tooltip")).to_contain_text(atlas.conditions[47])

    page.get_by_label("Zoom in").click()
    page.wait_for_selector("[data-level=condition]")
    labels = wait_for_map(page, list_labels)
    assert labels
    assert set(labels) < set(atlas.conditions)

    x, y = evaluate_map(page, "map.overlay.toPixels(map.model.atlasPoints[48])")
    page.locator(".map-plot").hover(position={"x": x, "y": y})
    while evaluate_map(page, "map.getDetail().level") != "subCluster":
        scale = evaluate_map(page, "map.plot.unitsPerPixel")
        page.mouse.wheel(0, -500)
        wait_for_map(page, f"map.plot.unitsPerPixel < {scale}")
    page.wait_for_selector("[data-level=subCluster]")
    click_map_target(page, "target.point")
    expect(page.locator("#map-photo")).to_contain_text("A clinic, CC-0")


def test_the_condition_page_and_the_comparison(open_file):
    atlas, library = create_atlas(), Library.in_memory()
    predictions = atlas.predictions.copy()
    predictions[:4] = [[0, 1, 2], [0, 1, 2], [0, 1, 2], [2, 0, 1]]
    library.set_cluster_name(atlas.identity, 0, MARKUP)
    photo = AtlasPhoto(PhotoFile.from_bytes("a.jpg", create_jpeg(0, 0)), MARKUP)
    page = open_file(render_map_file(replace(atlas, predictions=predictions), library, {0: photo}, ignore_progress))

    click_map_target(page, "target.label?.text === 'Melanoma'")
    for text in (
        "Also called: malignant melanoma",
        "Reference photos: 12 clinical, 48 dermoscopic.",
        "Dermoscopic photos: ranked first for 3 of 4, 75% (likely 30% to 95%); in the first three for 100%.",
        "Psoriasis 1 of 4 dermoscopic photos",
        f"1. {MARKUP}",
        "model-written",
    ):
        expect(page.locator("#map-condition")).to_contain_text(text)

    page.get_by_label("Compare with Psoriasis").click()
    expect(page.locator("#map-comparison")).to_contain_text("Taken for Psoriasis in 1 of 4 dermoscopic photos.")
    page.locator("#map-comparison").get_by_role("button", name="Psoriasis").click()
    expect(page.locator("#map-condition")).to_contain_text("On reference photos: not measured.")
    expect(page.locator("#map-condition")).to_contain_text("Its photos are not on this computer.")


def test_the_views_are_separate_and_the_lasso_selects(open_file):
    page = open_file(render_map_file(create_atlas(), None, {}, ignore_progress))
    for name in ("Dermoscopic", "UMAP", "Lasso"):
        page.get_by_role("button", name=name, exact=True).click()
    wait_for_map(page, "map.plot.node.layout.dragmode === 'lasso' && map.overlay.scene.projection === 'umap'")
    box = page.locator(".map-plot").bounding_box()
    left, top, right, bottom = box["x"] + 12, box["y"] + 12, box["x"] + box["width"] - 12, box["y"] + box["height"] - 12
    page.mouse.move(left + 30, top + 30)
    page.mouse.down()
    for x, y in [(right, top), (right, bottom), (left, bottom), (left, top)]:
        page.mouse.move(x, y, steps=3)
    page.mouse.up()
    expect(page.locator("#map-selection")).to_contain_text("48 photos selected")
    expect(page.locator("#map-selection li")).to_have_text(["Melanoma48"])
