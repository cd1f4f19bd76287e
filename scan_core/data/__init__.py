"""Photos: decoding them, and finding them in folders, zips and tables."""
