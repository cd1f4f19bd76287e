"""How reliable each verdict is, and how often each warning fires."""

from collections import Counter
from typing import Any

import numpy as np
import skimage.data
from PIL import Image, ImageEnhance, ImageFilter

from benchmarks.accuracy.data import EXTERNAL_SETS, BenchmarkData
from benchmarks.accuracy.ranking import Outcomes, create_ranker, summarize_rate
from scan_core.data.metadata import Modality
from scan_core.evaluation.libraries import PhotoPool
from scan_core.services.photo_quality import PhotoIssue, detect_quality_issue
from scan_core.services.result import Verdict, select_verdict

SAMPLE_NAMES = """astronaut brick camera cat cell checkerboard clock coffee coins colorwheel grass gravel
hubble_deep_field immunohistochemistry logo microaneurysms moon page retina rocket text"""


def measure_verdicts(data: BenchmarkData) -> dict[str, Any]:
    """With an empty library: the external photos, and fitzpatrick17k's `val` conditions that are not built in."""
    ranker = create_ranker(data.model)
    known = PhotoPool.concatenate([data.load_pool(name, "external") for name in EXTERNAL_SETS])
    unknown = data.load_pool("fitzpatrick17k", "val")
    unknown = unknown.select(~np.isin(unknown.labels, ranker.classes))

    def list_verdicts(pool: PhotoPool) -> Any:
        scores = ranker.score(pool.embeddings)
        pairs = zip(np.sort(scores.probabilities), scores.familiarity < ranker.min_familiarity, strict=True)
        return np.array([select_verdict(row[-1], row[-2], unfamiliar) for row, unfamiliar in pairs])

    ranks, verdicts, unknown_verdicts = Outcomes.from_ranker(ranker, known).ranks, *map(list_verdicts, (known, unknown))
    return {
        verdict: {
            "known": (verdicts == verdict).mean(),
            "unknown": (unknown_verdicts == verdict).mean(),
            "top_1": summarize_rate(ranks[verdicts == verdict] < 1),
            "top_3": summarize_rate(ranks[verdicts == verdict] < 3),
        }
        for verdict in Verdict
    }


def measure_photo_checks(data: BenchmarkData) -> dict[str, Any]:
    model = data.shipped_model
    external = PhotoPool.concatenate([data.load_pool(name, "external") for name in EXTERNAL_SETS])
    dermoscopic = data.load_pool("milk10k", "val", modality=Modality.DERMOSCOPIC)
    is_dark_skin = np.array([(photo.skin_type or 0) >= 5 for photo in external.photos])
    pixels = [model.encoder.load_pixels(photo.file) for photo in external.photos]
    is_flagged = model.not_skin(external.embeddings) | [detect_quality_issue(each) is not None for each in pixels]
    sample = [Image.fromarray(each) for each in pixels[::8]]
    degraded = {
        PhotoIssue.TOO_DARK: [ImageEnhance.Brightness(image).enhance(0.2) for image in sample],
        PhotoIssue.BLURRED: [image.filter(ImageFilter.GaussianBlur(4)) for image in sample],
    }
    pictures = {name: Image.fromarray(getattr(skimage.data, name)()) for name in SAMPLE_NAMES.split()}
    pictures |= {f"{color} frame": Image.new("RGB", (640, 480), color) for color in ("black", "white", "grey")}
    is_refused = model.not_skin(model.embed(pictures.values()))
    return {
        "flagged": [int(is_flagged.sum()), len(is_flagged)],
        "flagged_dark_skin": [int(is_flagged[is_dark_skin].sum()), int(is_dark_skin.sum())],
        "degraded": {
            issue: Counter(detect_quality_issue(np.asarray(image)) for image in images)[issue] / len(images)
            for issue, images in degraded.items()
        },
        "pictures": len(pictures),
        "passed": [name for name, refused in zip(pictures, is_refused, strict=True) if not refused],
        "clinical": np.bincount(external.embeddings.certain_modalities, minlength=3).tolist(),
        "dermoscopic": np.bincount(dermoscopic.embeddings.certain_modalities, minlength=3).tolist(),
    }
