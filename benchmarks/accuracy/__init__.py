"""Accuracy, calibration and warnings, beside the peers: python -m benchmarks.accuracy DATA"""
