"""Writing sources whose photos are placeholders, because reading a source decodes no photo."""

import zipfile

from scan_core import read_source


def write_files(directory, names, contents=None):
    for name, content in ({name: name for name in names} | (contents or {})).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory


def write_zip(path, names, contents=None):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in ({name: name for name in names} | (contents or {})).items():
            archive.writestr(name, content)
    return path


def list_photos(source):
    return sorted((photo.file.name, photo.label, photo.metadata.patient) for photo in source.photos)


def read_photos(path, **options):
    """Return the name, label and patient of each photo of a source that must have no problems."""
    source = read_source(path, **options)
    assert source.problems == []
    assert all(photo.file.read() for photo in source.photos)
    return list_photos(source)
