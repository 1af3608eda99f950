"""Asking the service for a pass, by a file that it looks for."""

import os

from h2hdb_ingest.config import Config


def summon(config: Config) -> None:
    config.beside_index("summons").touch()


def is_summoned(config: Config) -> bool:
    return os.path.exists(config.beside_index("summons"))


def answer_summons(config: Config) -> bool:
    """Was there one?"""
    if was_summoned := is_summoned(config):
        config.beside_index("summons").unlink(missing_ok=True)
    return was_summoned
