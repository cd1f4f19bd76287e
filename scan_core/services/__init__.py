"""A library and a model together: what the page and the commands do."""
