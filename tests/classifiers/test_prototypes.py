import numpy as np

from scan_core.classifiers.prototypes import build_prototypes
from tests.synthetic_images import draw_skin


def test_a_name_in_the_taxonomy_counts_even_if_its_photo_does_not_match_it(model):
    embeddings = model.unpack(model.embed([draw_skin("ring", 0)] * 2))
    prototypes = build_prototypes(model, embeddings, np.arange(2), ["Onychomycosis", "Group A"])
    match = model.text_prior.compute_name_weights(model.get_name_features(["Onychomycosis"]), embeddings.pooled[:1])
    assert match[0] < 1
    assert prototypes.name_weights[0, 0] == 1
    assert prototypes.name_weights[0, 1] < 1
