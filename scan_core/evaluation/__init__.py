"""Measuring models on few-shot episodes."""
