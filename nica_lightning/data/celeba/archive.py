"""Fetching CelebA from Google Drive, and unpacking its archive of images."""

import shutil
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path, PurePosixPath

from filelock import FileLock
from rich.console import Console
from rich.progress import track

from nica_lightning._support.atomic import replacing
from nica_lightning._support.cache import cache_dir
from nica_lightning._support.errors import NicaError, require, warn

HOME = "https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html"
ARCHIVE = "img_align_celeba.zip"
_LISTS = ("list_attr_celeba.txt", "list_eval_partition.txt")
_TIMEOUT, _RETRIES = 30, 3
"""Seconds without a byte, after which a connection is given up; and how often another is made."""


def download(folder: Path) -> None:
    """Fetch those of the archive and the two lists that `folder` lacks.

    Only the archive is needed. If it cannot be had, nothing is left behind in `folder`.
    """
    new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        _fetch(folder / ARCHIVE)
    finally:
        for path in new_folders:
            with suppress(OSError):  # Only an empty one goes.
                path.rmdir()
    for name in _LISTS:
        try:
            _fetch(folder / name)
        except Exception as error:  # Drive, gdown and torchvision each have their own kinds.
            warn(
                f"Going on without {name}, whose download failed ({reason(error)}). "
                f"For later runs, get it from {HOME} and put it into {folder}."
            )


def reason(error: Exception) -> str:
    """The start of an error's text, on one line."""
    return " ".join(str(error).split())[:100] or type(error).__name__


def _fetch(path: Path) -> None:
    """The bytes gather in the cache, so that a later run goes on where this one was cut off."""
    import gdown
    from torchvision.datasets import CelebA, utils

    if path.exists():
        return
    ((file_id, md5),) = (entry[:2] for entry in CelebA.file_list if entry[2] == path.name)
    gathering = cache_dir() / "downloads" / path.name
    gathering.mkdir(parents=True, exist_ok=True)
    whole = gathering / path.name
    with FileLock(gathering.with_suffix(".lock")):  # Another run may be fetching the same file.
        if path.exists():
            return
        gdown.download(
            id=file_id, output=str(whole), resume=True, timeout=_TIMEOUT, retries=_RETRIES
        )
        # Over its quota, Drive may send a page in the file's place.
        is_sound = utils.check_md5(whole, md5)
        if is_sound:
            with replacing(path) as partial:
                shutil.move(whole, partial)
        shutil.rmtree(gathering)
    require(is_sound, f"what came is not {path.name}")


def left_to_unpack(archive: Path, folder: Path) -> list[str]:
    """The archive's images that `folder` lacks, or holds only the start of.

    There are none if the folder has other pictures under the same names, as a rescaled copy does.
    """
    present = {path.stem: path for path in folder.glob("[0-9]*.*")}
    with zipfile.ZipFile(archive) as zipped:
        members = {PurePosixPath(member.filename): member for member in zipped.infolist()}
        images = {name.stem: member for name, member in members.items() if name.stem.isdigit()}
        left = [member.filename for stem, member in images.items() if stem not in present]
        if not left:
            return []
        for stem in images.keys() & present.keys():
            if present[stem].stat().st_size != images[stem].file_size:
                if not zipped.read(images[stem]).startswith(present[stem].read_bytes()):
                    return []
                left.append(images[stem].filename)
    return left


def unpack(archive: Path, folder: Path) -> None:
    """Unpack what `folder` lacks. After an interruption, it goes on where it stopped."""
    try:
        left = left_to_unpack(archive, folder)
        if not left:
            return
        with zipfile.ZipFile(archive) as zipped:
            for name in track(left, f"Unpacking {archive.name}", console=Console(stderr=True)):
                with replacing(folder / PurePosixPath(name).name) as partial:
                    partial.write_bytes(zipped.read(name))
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise NicaError(
            f"{archive} is damaged ({reason(error)}). Delete it, and any images that came from "
            "it, to have it downloaded again."
        ) from error
    except OSError as error:
        raise NicaError(
            f"Cannot unpack {archive} into {folder} ({error.strerror}). Make room there and run "
            "again, or set --data.download false to use the images that it has."
        ) from error
