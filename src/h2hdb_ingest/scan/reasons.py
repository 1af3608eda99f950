"""Why a folder of images or an archive is not imported, and what would change that."""

from h2hdb_ingest.errors import NotImportedError

SETTING_IS_OFF = NotImportedError(
    "It is an archive or another downloader's folder, and paths.other_formats is off",
    "Set it to true.",
)
NOT_A_ZIP = NotImportedError(
    "It is a RAR or 7z archive, and only ZIP is read", "Unpack it, or pack it again as a ZIP."
)
SEVERAL_ARCHIVES = NotImportedError(
    "It has a gallery's metadata beside several ZIP archives, which may be galleries themselves",
    "Move that metadata and its pages into a folder of their own.",
)
NO_GID = NotImportedError(
    "It has no metadata that gives it a gid",
    "Add a galleryinfo.txt and put the gid in its name, or the metadata of its downloader.",
)
NO_METADATA_YET = NotImportedError(
    "It is unfinished: it has no galleryinfo.txt, so no gid is known for certain",
    "Let the download finish, or add that file.",
)


def unfinished(detail: str) -> NotImportedError:
    return NotImportedError(f"It is unfinished: {detail}", "Let the download finish, or repeat it.")
