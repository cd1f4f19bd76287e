"""A model: an encoder, the statistics and SCAN head that make embeddings of its features, and an atlas."""
