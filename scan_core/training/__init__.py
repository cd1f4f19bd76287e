"""Training: one loop for every method, from scratch or on a frozen encoder's features."""
