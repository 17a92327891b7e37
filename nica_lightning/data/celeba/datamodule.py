"""The datamodule for CelebA."""

import zipfile
from contextlib import suppress
from pathlib import Path

from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning.data.celeba.archive import (
    ARCHIVE,
    HOME,
    download,
    left_to_unpack,
    reason,
    unpack,
)
from nica_lightning.data.celeba.layout import IMAGES, find_archive, image_folder, shard_folder
from nica_lightning.data.celeba.lists import annotate, official_split
from nica_lightning.data.celeba.shards import read_shards
from nica_lightning.data.images import ImageData
from nica_lightning.io.images.files import read_images
from nica_lightning.io.images.input import CELEBA_WIDTH, ImageInput
from nica_lightning.io.images.listing import find_images
from nica_lightning.observations import Observations


class CelebA(ImageData):
    """The aligned faces, or any subset or rescaled copy of them.

    Args:
        root: The folder that holds `img_align_celeba/` or `celeba/`, or the images themselves, or
            Hugging Face's parquet files.
        image_size: The side, in pixels, to which the crop is resized.
        channels: 3 for colour, 1 for grey.
        crop: The side of the central square that is kept, in pixels of the 178×218 original.
        download: If there are no images, fetch them from Google Drive (1.4 GB). Also unpack
            `img_align_celeba.zip`, or the rest of it.
        batch_size: Images per optimiser step over all devices together; by default 64 for each.
    """

    def __init__(
        self,
        root: str = "data",
        image_size: int = 64,
        channels: int = 3,
        crop: int = 148,
        download: bool = True,
        batch_size: int | None = None,
    ) -> None:
        super().__init__(batch_size)
        require(0 < crop <= CELEBA_WIDTH, f"crop must be 1 to {CELEBA_WIDTH} pixels, not {crop}.")
        self.framing = ImageInput(image_size, channels, crop=crop).framing
        self.root = Path(root).expanduser()
        self.download = download

    def prepare_data(self) -> None:
        if images := image_folder(self.root):
            self._complete(images)
        elif self.download and not shard_folder(self.root):
            self._obtain()

    def read(self) -> Observations:
        if not image_folder(self.root) and (shards := shard_folder(self.root)):
            found, partition = read_shards(shards, self.framing)
        else:
            folder = self._folder()
            found = read_images(find_images(folder), self.framing)
            partition = annotate(found, folder)
        found.split = official_split(partition)
        return found

    def _folder(self) -> Path:
        folder = image_folder(self.root)
        if folder is None:
            raise self._absent("")
        return folder

    def _obtain(self) -> None:
        """Unpack the user's archive, or else a downloaded one."""
        archive = find_archive(self.root)
        if archive in (None, self.root / "celeba" / ARCHIVE):
            try:
                download(self.root / "celeba")
            except Exception as error:  # Drive, gdown and torchvision each have their own kinds.
                raise self._absent(f", and downloading it failed ({reason(error)})") from error
        if archive := find_archive(self.root):
            unpack(archive, archive.parent / IMAGES)

    def _complete(self, images: Path) -> None:
        """Finish an unzip that was interrupted, whether it was this program's or the user's."""
        archive = find_archive(self.root)
        if archive is None or not images.is_relative_to(archive.parent / IMAGES):
            return
        left = []
        with suppress(zipfile.BadZipFile):  # Then the images did not come from it.
            left = left_to_unpack(archive, images)
        if not left:
            return
        lack = f"{images} lacks {len(left):,} of the images in {archive}"
        if self.download:
            warn(f"{lack}, so they are unpacked. To keep a subset, set --data.download false.")
            unpack(archive, images)
        else:
            warn(f"{lack}. Unless you want a subset, unpack it again.")

    def _absent(self, detail: str) -> NicaError:
        return NicaError(
            f"CelebA is not in {self.root}{detail}.\nGet {ARCHIVE} and the lists from {HOME} or "
            "Kaggle, or the parquet files of flwrlabs/celeba from Hugging Face. "
            f"Unpack or put them into {self.root / 'celeba'}, or set --data.root."
        )
