"""Time and memory of the encoder, the page, the command line, the HTTP API and the Python API."""
