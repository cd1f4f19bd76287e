from PIL import ImageEnhance

from scan_core.data.files import PhotoFile
from scan_core.data.metadata import Basis
from scan_core.data.tables import read_table
from scan_core.services.labelling import serialize_batch, suggest
from tests.synthetic_images import create_photo_file, draw_skin, encode_image


def test_csv_has_the_original_suggestion_and_the_current_label(clinic):
    def read_rows():
        table = PhotoFile.from_bytes("batch.csv", serialize_batch(clinic.library, suggestions))
        return [(row["suggestion"], row["probability"], row["flag"], row["yourlabel"]) for row in read_table(table, [])]

    queries = list(clinic.encode_queries([create_photo_file("ring", 20), create_photo_file("spot", 20)]))
    suggestions = suggest(clinic, queries, taught_only=True)
    ring, spot = read_rows()
    assert (ring[0], ring[3], spot[0], spot[3]) == ("Red ring", "", "Dark spot", "")

    (photo,) = clinic.teach([queries[0].to_labelled_photo("Red ring", Basis.SUGGESTION)]).added
    assert read_rows() == [(*ring[:3], "Red ring"), spot]
    clinic.library.move_photos([photo.id], "Tinea corporis")
    assert read_rows() == [(*ring[:3], "Tinea corporis"), spot]
    clinic.library.remove_photos([photo.id])
    assert read_rows() == [ring, spot]


def test_dark_photo_is_flagged_and_doubtful(clinic):
    file = PhotoFile.from_bytes("dark.jpg", encode_image(ImageEnhance.Brightness(draw_skin("ring", 0)).enhance(0.08)))
    (suggestion,) = suggest(clinic, list(clinic.encode_queries([file])))
    assert (suggestion.flag, suggestion.doubtful) == ("too dark", True)
