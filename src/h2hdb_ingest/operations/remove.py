"""What letting a gallery go would concern."""

from pydantic import BaseModel

from h2hdb_ingest.config import Config
from h2hdb_ingest.index.index import Index
from h2hdb_ingest.operations.naming import the_gallery
from h2hdb_ingest.policy.names import as_text


class Removal(BaseModel):
    gid: int
    folders: list[str]


async def plan_removal(config: Config, gallery: str) -> Removal:
    _, (gid, _) = await the_gallery(config, gallery, any_folder=True)
    async with Index.peek(config.index_path) as index:
        locators = await index.choices.folders_of(gid)
    return Removal(
        gid=gid, folders=[as_text(str(config.paths.download_path / p)) for p in locators]
    )
