"""The HTTP API. It calls the same services as the page, with the same roles."""
