"""The library: conditions, photos and cases in one SQLite file, with its migrations, exports and backups."""
