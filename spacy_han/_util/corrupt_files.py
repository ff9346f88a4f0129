"""Names the damaged file in a pipeline's or a run's folder. The libraries that read them say only what they met."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import srsly
from thinc.api import Config

from ..errors import HanError


@contextmanager
def naming_damage(folder: Path, cure: str) -> Iterator[None]:
    """If the block fails and a file in `folder` does not parse, that is the error."""
    try:
        yield
    except Exception as error:
        if damaged := next((file for file in sorted(folder.rglob("*")) if file.is_file() and not _parses(file)), None):
            raise HanError(f"{damaged} is cut short or damaged. {cure}") from error
        raise


def _parses(file: Path) -> bool:
    try:
        if file.suffix == ".json" or file.name == "cfg":
            json.loads(file.read_bytes())
        elif file.name == "config.cfg":
            config = Config().from_disk(file, interpolate=False)
            pipes = [config["components"][name] for name in config["nlp"]["pipeline"]]
            return all("model" in pipe for pipe in pipes if pipe["factory"].startswith("textcat"))
        elif file.name == "vectors":
            np.load(file)
        elif file.name in ("model", "key2row", "lookups.bin", "tokenizer"):
            srsly.msgpack_loads(file.read_bytes())
    except Exception:  # Each parser has errors of its own.
        return False
    return True
