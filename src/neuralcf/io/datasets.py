"""Named data sets, fetched once from their publisher. MovieLens may not be redistributed."""

import hashlib
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from neuralcf.errors import DataError
from neuralcf.files import replacing

PUBLISHER = "https://files.grouplens.org/datasets/movielens"
_TIMEOUT_SECONDS = 30


class Files(NamedTuple):
    """The files of a public data set."""

    ratings: str
    names: str


DATASETS = {
    "ml-100k": Files("u.data", "u.item"),
    "ml-1m": Files("ratings.dat", "movies.dat"),
    "ml-20m": Files("ratings.csv", "movies.csv"),
}


def is_dataset(source: object) -> bool:
    """Whether `source` names a data set. A file of that name comes first."""
    return isinstance(source, str) and source in DATASETS and not Path(source).is_file()


def cache_folder() -> Path:
    """Return the folder that keeps downloaded data sets."""
    shared = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("NEURALCF_CACHE") or shared / "neuralcf").expanduser()


def fetch(name: str) -> Files:
    """The paths of a data set's files, which are downloaded if the cache lacks them."""
    from http.client import HTTPException

    folder, url = cache_folder() / name, f"{PUBLISHER}/{name}.zip"
    missing = [member for member in DATASETS[name] if not (folder / member).is_file()]
    try:
        if missing:
            folder.mkdir(parents=True, exist_ok=True)
            with TemporaryFile(dir=folder) as download:
                _download(url, download)
                with zipfile.ZipFile(download) as archive:
                    for member in missing:
                        _extract(archive, f"{name}/{member}", folder / member)
    except (OSError, HTTPException, zipfile.BadZipFile, KeyError) as error:
        raise DataError(
            f"cannot fetch {url} ({error}): try again, or put its {' and '.join(missing)} "
            f"in {folder}"
        ) from error
    return Files(*(str(folder / member) for member in DATASETS[name]))


def _download(url: str, target: IO[bytes]) -> None:
    """Download `url`, and hold it to the MD5 sum that the publisher keeps beside it."""
    from urllib.request import urlopen

    from rich.console import Console
    from rich.progress import Progress

    with urlopen(f"{url}.md5", timeout=_TIMEOUT_SECONDS) as response:
        published = re.findall(r"\b[0-9a-f]{32}\b", response.read(1024).decode("latin-1").lower())
    print(f"Downloading {url}; its README gives the terms of use", file=sys.stderr)
    digest = hashlib.md5(usedforsecurity=False)
    progress = Progress(console=Console(stderr=True), transient=True)
    with urlopen(url, timeout=_TIMEOUT_SECONDS) as response, progress:
        task = progress.add_task("Downloading", total=response.length)
        while block := response.read(1 << 16):
            target.write(block)
            digest.update(block)
            progress.advance(task, len(block))
    if digest.hexdigest() not in published:
        raise DataError(f"{url} does not match its published checksum: try again")


def _extract(archive: zipfile.ZipFile, member: str, target: Path) -> None:
    with archive.open(member) as source, replacing(target) as draft, draft.open("wb") as copy:
        shutil.copyfileobj(source, copy)
