"""Encoders turn pixels into raw features. This is the only slow step, and with training the only use of torch."""
