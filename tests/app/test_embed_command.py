import numpy as np
import pandas as pd
import pytest

from scan_core import FewShotClassifier
from tests.synthetic_images import draw_skin, write_source


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    directory = write_source(tmp_path_factory.mktemp("photos"), 2)
    draw_skin("spot", 0).reduce(2).save(directory / "Dark spot/spot1/copy.jpg")
    return directory


def test_pandas_reads_rows_that_the_classifier_accepts(scan, source, model, tmp_path):
    assert scan("embed", source, "--out", tmp_path / "photos.parquet")[0] == 0
    frame = pd.read_parquet(tmp_path / "photos.parquet")
    assert frame.groupby("label")["group"].nunique().to_dict() == {"Dark spot": 1, "Red ring": 2, "Scaly patch": 2}
    assert set(frame["sub_cluster"]) == {1}
    assert np.isfinite(frame[["tsne_x", "tsne_y", "umap_x", "umap_y"]]).all(axis=None)
    assert np.linalg.norm(np.stack(frame["vector"]), axis=1) == pytest.approx(1, abs=1e-4)
    embeddings = np.stack(frame["embedding"])
    assert embeddings == pytest.approx(model.embed(frame["path"]), abs=0.02)
    assert FewShotClassifier(model).fit(embeddings, frame["label"]).score(embeddings, frame["label"]) == 1


def test_only_an_unedited_table_is_replaced(scan, source, tmp_path):
    output, photo = tmp_path / "photos.parquet", source / "Red ring/ring0/ring-0.jpg"
    assert [scan("embed", source, "--out", output)[0] for _ in range(2)] == [0, 0]
    pd.read_parquet(output).assign(note="checked").to_parquet(output)
    for path in (output, photo):
        content = path.read_bytes()
        status, _, errors = scan("embed", source, "--out", path)
        assert (status, "not replaced" in errors, path.read_bytes()) == (1, True, content)


def test_an_unreadable_photo_is_reported_and_the_rest_are_written(scan, tmp_path):
    source = write_source(tmp_path / "photos", 1)
    (source / "Red ring/ring0/broken.jpg").write_bytes(b"\xff\xd8 not a photo")
    status, _, errors = scan("embed", source, "--out", tmp_path / "photos.parquet")
    assert (status, "broken.jpg" in errors, len(pd.read_parquet(tmp_path / "photos.parquet"))) == (1, True, 3)
