from dataclasses import replace

import pytest
import skimage.data
from PIL import Image, ImageEnhance, ImageFilter

from app.reports.case import render_case_report
from scan_core import Clinic, Library, ScanError
from scan_core.data.files import PhotoFile
from scan_core.data.labelled_photo import LabelledPhoto
from scan_core.data.metadata import Basis, Box, Modality, PhotoMetadata
from scan_core.services.labelling import Suggestion, suggest
from scan_core.services.result import Candidate, Result
from tests.synthetic_images import PATTERNS, create_labelled_photos, create_photo_file, draw_skin, encode_image


def create_file(image, name="photo.jpg", **options):
    return PhotoFile.from_bytes(name, encode_image(image, **options))


def draw_side_by_side(*patterns):
    both = Image.new("RGB", (640, 240))
    for index, pattern in enumerate(patterns):
        both.paste(draw_skin(pattern, 30), (320 * index, 0))
    return both


def test_a_ranking_has_evidence_and_says_what_it_rests_on(clinic):
    result = clinic.classify(create_photo_file("ring", 9), taught_only=True)
    best = result.ranking[0]
    assert (best.condition, best.rests_on, result.among) == (
        "Red ring",
        "4 photos, 4 patients",
        "among these 3 conditions",
    )
    assert [item.name[:4] for item in best.evidence] == ["ring"] * 3
    assert best.evidence[0].similarity >= best.evidence[2].similarity > result.ranking[1].likeness


def test_one_condition_shows_likeness_not_certainty(model):
    clinic = Clinic(Library.in_memory(), model)
    clinic.teach(create_labelled_photos("Dark spot", [0]))
    (like,), (unlike,) = (
        clinic.classify(create_photo_file(pattern, 9), taught_only=True).ranking for pattern in ("spot", "ring")
    )
    assert (like.probability, like.percent) == (None, "")
    assert like.likeness > unlike.likeness


@pytest.mark.parametrize("name", ["cat", "page", "coffee", "rocket", "black"])
def test_what_is_not_skin_gets_no_diagnosis(clinic, name):
    image = Image.new("RGB", (300, 200)) if name == "black" else Image.fromarray(getattr(skimage.data, name)())
    result = clinic.classify(create_file(image))
    assert (result.not_skin, result.ranking, result.serious_elsewhere) == (True, [], [])


def test_a_query_from_the_library_is_pointed_out_even_when_resized(clinic):
    assert [match.exact for match in clinic.classify(create_photo_file("spot", 1)).in_library] == [True]
    (match,) = clinic.classify(create_file(draw_skin("spot", 1).resize((280, 210)), quality=80)).in_library
    assert (match.name, match.exact) == ("spot-1.jpg", False)


def test_an_accepted_suggestion_is_marked_until_it_is_confirmed(clinic):
    for basis in (Basis.SUGGESTION, Basis.HISTOLOGY):
        clinic.teach(create_labelled_photos("Red ring", [9], basis=basis))
        assert clinic.classify(create_photo_file("ring", 9)).to_json()["ranking"][0]["evidence"][0]["basis"] == basis


def test_a_serious_condition_stays_in_view_outside_a_narrowed_list(clinic):
    spot = clinic.library.find_condition("Dark spot")
    narrowed = {"photo": create_photo_file("spot", 9), "considering": ["red ring", "Scaly_patch"]}
    assert "Dark spot" not in [c.condition for c in clinic.classify(**narrowed).serious_elsewhere]
    clinic.library.edit_condition(spot.id, spot.name, "", serious=True)
    result = clinic.classify(**narrowed)
    assert {c.condition for c in result.ranking} == {"Red ring", "Scaly patch"}
    assert result.serious_elsewhere[0].condition == "Dark spot"
    with pytest.raises(ScanError, match="“Gout” is not among"):
        clinic.classify(create_photo_file("spot", 9), considering=["Gout"])


def test_a_serious_condition_stays_in_view_far_down_the_ranking(clinic):
    result = clinic.classify(create_photo_file("spot", 9))
    last = replace(result.ranking[-1], serious=True, probability=0.06)
    assert last in replace(result, ranking=[*result.ranking[:-1], last]).get_top_candidates(1)


def test_a_condition_does_not_win_by_its_kind_of_photo_alone(model):
    clinic = Clinic(Library.in_memory(), model)
    clinic.teach(
        create_labelled_photos("Dark spot", [0, 1], kind=Modality.CLINICAL)
        + create_labelled_photos("Red ring", [0, 1], kind=Modality.DERMOSCOPIC)
    )
    ranking = clinic.classify(create_photo_file("spot", 9), taught_only=True, kind=Modality.DERMOSCOPIC).ranking
    assert [(c.condition, c.lacks_kind) for c in ranking] == [("Dark spot", True), ("Red ring", False)]
    assert {item.name for item in ranking[0].evidence} == {"spot-0.jpg", "spot-1.jpg"}


def test_the_result_follows_the_box(clinic):
    photo = create_file(draw_side_by_side("spot", "ring"))
    halves = [clinic.classify(photo, True, box=box) for box in (Box(0, 0, 0.5, 1), Box(0.5, 0, 1, 1))]
    assert [result.ranking[0].condition for result in halves] == ["Dark spot", "Red ring"]


def test_a_taught_box_counts_at_once(clinic):
    (photo,) = clinic.teach([LabelledPhoto(create_file(draw_side_by_side("spot", "ring")), "Both")]).added

    def get_likeness():
        return next(c.likeness for c in clinic.classify(create_photo_file("ring", 30)).ranking if c.condition == "Both")

    before = get_likeness()
    clinic.library.set_metadata(photo.id, PhotoMetadata(box=Box(0.5, 0, 1, 1)))
    assert get_likeness() > max(0.85, before + 0.1)


def test_a_case_gets_one_answer_and_ignores_what_is_not_skin(clinic):
    case = list(
        clinic.encode_queries(
            [create_photo_file("spot", 9), create_photo_file("spot", 10), create_file(Image.new("RGB", (99, 99)))]
        )
    )
    alone = sorted(clinic.predict_case([query], True).ranking[0].probability for query in case[:2])
    assert alone[0] - 1e-3 <= clinic.predict_case(case, True).ranking[0].probability <= alone[1] + 1e-3


def test_labelling_agrees_with_classifying(clinic):
    queries = list(
        clinic.encode_queries([create_photo_file(pattern, seed) for pattern in PATTERNS.values() for seed in (0, 9)])
    )
    for taught_only in (False, True):
        for quick, query in zip(suggest(clinic, queries, taught_only), queries, strict=True):
            full = Suggestion.from_result(clinic.predict_case([query], taught_only))
            assert (quick.condition, quick.second, quick.serious) == (full.condition, full.second, full.serious)
            assert quick.probability == pytest.approx(full.probability, abs=1e-4)


def test_a_report_names_other_patients_only_when_asked(clinic):
    case = list(clinic.encode_queries([PhotoFile.from_bytes("query.jpg", create_photo_file("spot", 1).read())]))
    plain, full = (render_case_report(clinic, case, clinic.predict_case(case), asked) for asked in (False, True))
    assert (plain.count("data:image/jpeg"), "spot-" in plain, clinic.model.version in plain) == (1, False, True)
    assert full.count("data:image/jpeg") > 1
    assert "spot-1.jpg" in full


def test_an_empty_library_answers_with_reference_photos_of_each_condition(model):
    result = Clinic(Library.in_memory(), model).classify(create_photo_file("spot", 9), kind=Modality.CLINICAL)
    names = {candidate.condition for candidate in result.ranking}
    assert names >= {"Acne vulgaris", "Tinea corporis", "Squamous cell carcinoma", "Viral wart", "Impetigo", "Vitiligo"}
    assert all(candidate.built_in for candidate in result.ranking)
    assert result.ranking[0].evidence
    for item in result.ranking[0].evidence:
        assert item.name == model.atlas.get_cluster_title(model.atlas.clusters[item.point])
    assert sum(family.probability for family in result.families) == pytest.approx(1)
    assert result.serious_probability == pytest.approx(sum(c.probability for c in result.ranking if c.serious))


def test_evidence_that_is_no_nearer_than_unrelated_photos_is_left_out(clinic):
    def list_similarities(threshold):
        calibration = replace(clinic.model.calibration, min_evidence_similarity=threshold)
        result = Clinic(clinic.library, replace(clinic.model, calibration=calibration)).classify(
            create_photo_file("ring", 9), True
        )
        return [item.similarity for candidate in result.ranking for item in candidate.evidence]

    similarities = list_similarities(-1)
    assert len(similarities) == 9
    assert list_similarities(similarities[1] - 1e-4) == similarities[:2]


def test_a_taught_built_in_condition_shows_both_kinds_of_support(model):
    clinic = Clinic(Library.in_memory(), model)
    clinic.teach(create_labelled_photos("mole", [0, 1], pattern="spot"))
    best = clinic.classify(create_photo_file("spot", 9)).best_taught
    assert (best.condition, best.photos, best.built_in) == ("mole", 2, False)
    assert best.reference_photos > 100
    assert {item.point is None for item in best.evidence} == {True, False}


def test_a_taught_condition_without_the_modality_is_named_but_not_ranked(model):
    clinic = Clinic(Library.in_memory(), model)
    clinic.teach(create_labelled_photos("Dark spot", [0], kind=Modality.CLINICAL))
    result = clinic.classify(create_photo_file("spot", 9), kind=Modality.DERMOSCOPIC)
    assert result.not_compared == ["Dark spot"]
    assert "Dark spot" not in [candidate.condition for candidate in result.ranking]


@pytest.mark.parametrize(
    ("degrade", "expected"),
    [
        (lambda image: image, []),
        (lambda image: ImageEnhance.Brightness(image).enhance(0.1), ["too dark"]),
        (lambda image: image.filter(ImageFilter.GaussianBlur(8)), ["blurred"]),
    ],
)
def test_a_poor_photo_is_told_why_and_can_be_ranked_anyway(clinic, degrade, expected):
    file = create_file(degrade(draw_skin("patch", 9)))
    warnings = " ".join(clinic.classify(file).warnings)
    assert [cause for cause in ("too dark", "blurred", "photo of skin") if cause in warnings] == expected
    assert clinic.classify(file, force=True).ranking


def test_cases_and_the_clinic_type_change_the_prior_but_taught_photos_do_not(model):
    clinic = Clinic(Library.in_memory(), model)
    (query,) = clinic.encode_queries([create_photo_file("patch", 9)], kind=Modality.CLINICAL)

    def compute_odds():
        probabilities = {each.condition: each.probability for each in clinic.predict_case([query]).ranking}
        return probabilities["Dermatofibroma"] / probabilities["Psoriasis"]

    odds = compute_odds()
    clinic.teach(create_labelled_photos("Dermatofibroma", [0], pattern="spot", kind=Modality.DERMOSCOPIC))
    assert compute_odds() == pytest.approx(odds)
    clinic.set_clinic_type("lesions")
    assert compute_odds() == pytest.approx(10 * odds)
    case = list(clinic.encode_queries([create_photo_file("spot", 1)], kind=Modality.DERMOSCOPIC))
    clinic.cases.save_case(case, diagnosis="Dermatofibroma")
    assert compute_odds() > 11 * odds
    with pytest.raises(ScanError, match="general, lesions"):
        clinic.set_clinic_type("veterinary")


@pytest.mark.parametrize(
    ("probabilities", "unfamiliar", "expected"),
    [
        ((0.6, 0.25, 0.15), False, "Clear lead: Eczema."),
        ((0.55, 0.4, 0.05), False, "Close call between Eczema and Nummular eczema."),
        ((0.4, 0.3, 0.3), False, "Close call between Eczema, Nummular eczema and Psoriasis. Eczemas: 70% in total."),
        ((0.4, 0.06, 0.05), False, "No clear lead: Eczema comes first, at 40%."),
        ((0.6, 0.25, 0.15), True, "No good match."),
    ],
)
def test_the_verdict(probabilities, unfamiliar, expected):
    pairs = zip(("Eczema", "Nummular eczema", "Psoriasis"), probabilities, strict=True)
    ranking = [Candidate(name, probability, 0, True, False, False, 1, 0, []) for name, probability in pairs]
    assert Result("", Modality.CLINICAL, "", False, unfamiliar, ranking, [], []).verdict_text == expected
