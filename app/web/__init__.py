"""The web page. Each tab is a file in `tabs/`; `guard.py` decides what a request may reach."""
