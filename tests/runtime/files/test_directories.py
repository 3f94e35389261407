from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from leakguard.runtime.files.images import find_nearest_hashes


def create_image(seed):
    pixels = np.random.default_rng(seed).integers(256, size=(12, 16, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize((160, 120), Image.Resampling.BICUBIC)


@pytest.fixture(autouse=True)
def write_directories(tmp_path):
    for name, seeds in ("train/cat", range(4)), ("test/cat", range(4, 6)):
        (tmp_path / name).mkdir(parents=True)
        for seed in seeds:
            create_image(seed).save(tmp_path / name / f"{seed}.png")


def test_copies_are_found_and_name_their_originals(run_data):
    Path("train/cat/0.png").copy("test/same.png")
    create_image(1).resize((80, 60)).save("test/small.JPG", quality=60)
    exif = Image.Exif()
    exif[0x0112] = 6  # The orientation tag: rotate by 270 degrees to display.
    create_image(2).rotate(90, expand=True).save("test/rotated.webp", exif=exif)
    Image.fromarray(np.asarray(create_image(3).convert("L"), np.uint16) * 256).save("test/deep.tif")
    report = run_data("train", "test")
    assert (report["status"], report["counts"]) == (1, [("LG301", "1"), ("LG302", "3")])
    assert [finding["label"].split(": ")[1] for finding in report["findings"]] == [
        "test/same.png is train/cat/0.png",
        "test/deep.tif is train/cat/3.png, test/rotated.webp is train/cat/2.png,"
        " test/small.JPG is train/cat/1.png",
    ]


def test_blank_images_and_empty_hidden_or_excluded_files_are_not_copies(run_data):
    for directory, colour in (Path("train"), "white"), (Path("test"), "red"):
        Image.new("RGB", (20, 20), colour).save(directory / "blank.png")
        (directory / "empty.txt").touch()
        (directory / ".DS_Store").write_text("metadata")
        (directory / "classes.txt").write_text("cat")
        (directory / "cycle").symlink_to(directory.absolute())
    assert run_data("train", "test")["counts"] == [("LG301", "1")]
    assert run_data("train", "test", "--exclude", "classes.*")["status"] == 0


def test_similar_handwritten_digits_are_not_copies(run_data):
    digits = load_digits()
    for index, pixels in enumerate(digits.images[digits.target == 1]):
        image = Image.fromarray((pixels * 15).astype(np.uint8)).resize((28, 28))
        image.save(f"{'train' if index % 2 else 'test'}/digit{index}.png")
    assert run_data("train", "test")["status"] == 0


def test_unreadable_files_are_errors_beside_the_findings(run_data):
    Path("train/cat/0.png").copy("test/same.png")
    Path("test/truncated.png").write_bytes(Path("train/cat/1.png").read_bytes()[:200])
    Path("test/link.png").symlink_to("missing.png")
    report = run_data("train", "test")
    assert (report["status"], report["counts"]) == (2, [("LG301", "1")])
    assert [error["path"] for error in report["errors"]] == ["test/link.png", "test/truncated.png"]


def test_empty_directory_is_an_error(run_data):
    Path("empty").mkdir()
    assert run_data("train", "empty")["error_text"] == "has no files to compare"


def test_search_finds_hashes_that_differ_in_a_tenth_of_their_bits():
    rng = np.random.default_rng(0)
    train = rng.integers(256, size=(5000, 32), dtype=np.uint8)
    flipped_bits = rng.random((200, 256)) < 0.1
    nearest, distances = find_nearest_hashes(train, train[:200] ^ np.packbits(flipped_bits, axis=1))
    assert nearest.tolist() == list(range(200))
    assert distances.tolist() == flipped_bits.sum(axis=1).tolist()
