"""The reference photos as points: their features, sub-clusters and 2-D layouts. No pixel data."""
