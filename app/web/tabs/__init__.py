"""One file for each tab: its view, and its actions."""
