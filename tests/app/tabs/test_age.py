"""The patient's age reaches the ranking through each interface, and never the next patient's."""

import re

import pytest
from playwright.sync_api import expect

from app.web.open_case import open_case_files
from app.web.page import Page
from benchmarks.page_client import PageClient
from scan_core import CaseDetails, ScanError
from tests.app.browser import classify, create_uploads, get_field, press
from tests.synthetic_images import create_photo_file

PHOTO, NEXT_PHOTO = create_photo_file("spot", 9), create_photo_file("ring", 9)


def get_odds(result):
    probabilities = {candidate.condition: candidate.probability for candidate in result.ranking}
    return probabilities["Basal cell carcinoma"] / probabilities["Melanocytic nevus"]


def list_shown_ages(client):
    return re.findall(r"Age (\d+) taken", client.values["classify-result"])


def open_case(app, age):
    client = PageClient(app.url)
    client.run_action("classify.open_photos", {"a.jpg": PHOTO.read()})
    client.fill_fields("classify", case_age=age)
    return client


def test_age_changes_the_ranking_and_is_stored_with_it(clinic):
    queries = list(clinic.encode_queries([PHOTO]))
    young, unknown, old = (clinic.predict_case(queries, age=age) for age in (25, None, 75))
    assert get_odds(young) < get_odds(unknown) < get_odds(old)
    assert young.serious_probability != old.serious_probability
    assert [result.to_json()["age"] for result in (young, unknown, old)] == [25, None, 75]
    assert clinic.classify(PHOTO, age=75) == old
    assert clinic.cases.get_result(clinic.cases.save_case(queries, CaseDetails(age=75)).id) == old
    assert clinic.predict_case(queries, taught_only=True, age=75).age is None
    for age in (-1, 131, 40.5):
        with pytest.raises(ScanError, match=f"The age is {age}"):
            clinic.predict_case(queries, age=age)


def test_one_age_is_refused_for_several_patients(app, scan, tmp_path):
    response = app.create_client().post("api/v1/classify", files=[("photos", PHOTO.read())] * 2, data={"age": 50})
    assert (response.status_code, "one_case" in response.text) == (400, True)
    for name in ("a.jpg", "b.jpg"):
        (tmp_path / name).write_bytes(PHOTO.read())
    status, _, errors = scan("classify", tmp_path / "a.jpg", tmp_path / "b.jpg", "--age=50")
    assert (status, "--one-case" in errors) == (1, True)


def test_typed_age_ranks_again_without_the_encoder(app, page, monkeypatch):
    classify(page, create_uploads("spot", 9))
    with monkeypatch.context() as patch:
        patch.setattr(app.state.model.encoder, "encode", None)
        get_field(page, "Age").fill("75")
        expect(page.locator(".verdict")).to_contain_text("Age 75 taken into account")
    press(page, "Next case, without saving")
    classify(page, create_uploads("ring", 9))
    expect(page.locator(".verdict")).not_to_contain_text("Age")


def test_age_typed_just_before_saving_is_in_the_stored_result_and_its_report(app):
    client = open_case(app, "75")
    client.run_action("classify.save_case")
    assert app.state.owner_clinic.cases.get_result(1).age == 75
    assert "Age 75 taken" in client.get(re.findall(r'href="([^"]+/report)"', client.values["notice"])[0]).text


@pytest.mark.parametrize("age", ["131", "4x"])
def test_invalid_age_is_not_ranked_with_or_saved(app, age):
    client = open_case(app, age)
    assert not client.run_action("classify.refresh").is_error
    assert list_shown_ages(client) == []
    assert client.run_action("classify.save_case").is_error


def test_age_stays_with_its_lesion_and_never_reaches_the_next_case(app):
    client = open_case(app, "75")
    client.run_action("classify.add_photos", {"b.jpg": NEXT_PHOTO.read()})
    assert list_shown_ages(client) == ["75"]
    client.run_action("classify.open_photos", {"b.jpg": NEXT_PHOTO.read()})
    assert (list_shown_ages(client), client.values["classify-case-age"]) == ([], "")

    # The guided example opens a case from another tab, whose reply cannot clear this tab's form.
    client.fill_fields("classify", case_age="75")
    (session,) = app.state.sessions.values()
    open_case_files(Page(app.state, session, *app.state.list_pages(session)), [PHOTO])
    client.run_action("classify.redraw")
    assert list_shown_ages(client) == []
    client.run_action("classify.refresh")
    assert (list_shown_ages(client), client.values["classify-case-age"]) == ([], "")
