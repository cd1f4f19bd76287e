"""The two front ends: the web page and the commands."""
