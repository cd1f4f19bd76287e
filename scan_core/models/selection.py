"""The model that the page and the commands use when none is named."""

from pathlib import Path

from scan_core.paths import get_data_directory, write_atomically

_SELECTION_FILE = "model-in-use.txt"


def get_models_directory() -> Path:
    return get_data_directory() / "models"


def get_selected_model() -> Path | None:
    """Return the directory last selected in the Train tab, or `None` for the default model."""
    path = get_data_directory() / _SELECTION_FILE
    name = path.read_text(encoding="utf-8").strip() if path.exists() else ""
    return get_models_directory() / name if name and (get_models_directory() / name).is_dir() else None


def select_model(directory: Path | None) -> None:
    write_atomically(get_data_directory() / _SELECTION_FILE, directory.name.encode() if directory else b"")
