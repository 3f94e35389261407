"""Finds resized and re-encoded copies of images, by perceptual hash."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import imagehash
import numpy as np
from PIL import Image, ImageOps

from leakguard.runtime.data.tables import Array, RowIndices

IMAGE_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)

_IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .gif .jfif .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split()
)
_HASH_SIZE = 16
_INPUT_SIZE = 4 * _HASH_SIZE
_THUMBNAIL_SIZE = 16
_MAX_HAMMING_DISTANCE = 80
_MAX_THUMBNAIL_DISTANCE = 0.25
"""The root-mean-square difference between standardised thumbnails."""
_MAX_DISTANCE_PRODUCT = 1.5
"""Different handwritten digits can be near by either distance, but a copy is very near by one."""
_MIN_CONTRAST = 0.01
"""The standard deviation, as a fraction of the mean, below which an image is blank."""
_SORT_COUNT = 96
_WINDOW_RADIUS = 4


@dataclass(frozen=True, slots=True)
class ImageSignature:
    hash_bytes: Array
    thumbnail: Array


def is_image_path(path: Path) -> bool:
    return path.suffix.lower() in _IMAGE_SUFFIXES


def compute_image_signature(path: Path) -> ImageSignature | None:
    """Return the signature of the image at `path`, or None if it is blank."""
    with Image.open(path) as image:
        image.draft("L", (4 * _INPUT_SIZE, 4 * _INPUT_SIZE))
        # Mode "L" would clip a 16-bit image.
        grey = ImageOps.exif_transpose(image).convert("F")
    grey = grey.resize((_INPUT_SIZE, _INPUT_SIZE), Image.Resampling.LANCZOS)
    thumbnail = np.asarray(grey.reduce(_INPUT_SIZE // _THUMBNAIL_SIZE)).ravel()
    if not thumbnail.std() > _MIN_CONTRAST * abs(thumbnail.mean()):
        return None
    pixels = np.asarray(grey)
    scaled = Image.fromarray(
        np.rint((pixels - pixels.min()) * 255 / np.ptp(pixels)).astype(np.uint8)
    )
    return ImageSignature(
        np.packbits(imagehash.phash(scaled, _HASH_SIZE).hash),
        ((thumbnail - thumbnail.mean()) / thumbnail.std()).astype(np.float16),
    )


def find_image_copies(
    train: Sequence[ImageSignature], test: Sequence[ImageSignature]
) -> list[tuple[int, int]]:
    """Return the index of each test image that is a copy, with the index of its original."""
    if not train or not test:
        return []
    train_hashes, test_hashes = (
        np.array([each.hash_bytes for each in side]) for side in (train, test)
    )
    nearest, distances = find_nearest_hashes(train_hashes, test_hashes)
    return [
        (index, int(nearest[index]))
        for index in np.flatnonzero(distances <= _MAX_HAMMING_DISTANCE).tolist()
        if _is_copy(test[index], train[nearest[index]], distances[index])
    ]


def _is_copy(left: ImageSignature, right: ImageSignature, hamming_distance: int) -> bool:
    distance = np.sqrt(np.mean((left.thumbnail.astype(np.float32) - right.thumbnail) ** 2))
    return bool(
        distance <= _MAX_THUMBNAIL_DISTANCE and distance * hamming_distance <= _MAX_DISTANCE_PRODUCT
    )


def find_nearest_hashes(train_hashes: Array, test_hashes: Array) -> tuple[RowIndices, Array]:
    """Return the index of a near training hash for each test hash, and their Hamming distance."""
    train_words, test_words = train_hashes.view(np.uint64), test_hashes.view(np.uint64)
    nearest = np.zeros(len(test_words), np.intp)
    min_distances = np.full(len(test_words), _HASH_SIZE**2 + 1)
    for candidates in _iter_candidates(train_hashes, test_hashes):
        distances = np.bitwise_count(train_words[candidates] ^ test_words).sum(axis=1, dtype=int)
        is_nearer = distances < min_distances
        nearest[is_nearer], min_distances[is_nearer] = candidates[is_nearer], distances[is_nearer]
    return nearest, min_distances


def _iter_candidates(train_hashes: Array, test_hashes: Array) -> Iterator[RowIndices]:
    """Yield a fixed number of candidate training indices for each test hash, in O(n log n).

    Hashes are sorted by random subsets of their bytes. Two hashes that differ in few bits share a
    long prefix in some subset, and are then adjacent.
    """
    rng = np.random.default_rng(0)
    for _ in range(_SORT_COUNT):
        byte_indices = rng.permutation(train_hashes.shape[1])[:8]
        train_keys, test_keys = (
            hashes.take(byte_indices, axis=1).view(np.uint64).ravel()
            for hashes in (train_hashes, test_hashes)
        )
        order = train_keys.argsort()
        positions = train_keys[order].searchsorted(test_keys)
        for offset in range(-_WINDOW_RADIUS, _WINDOW_RADIUS):
            yield order.take(positions + offset, mode="clip")
