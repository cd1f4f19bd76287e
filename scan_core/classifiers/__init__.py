"""Classifying from a few photos: the product's classifier, and the papers' episode learners."""
