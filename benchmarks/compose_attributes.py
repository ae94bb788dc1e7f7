"""Real images with attributes, in CelebA's layout: mosaics of four CIFAR-10 images, and which classes each shows.

python benchmarks/compose_attributes.py cifar10.npz mosaics
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

COUNT, ATTRIBUTES = 3000, ("airplane", "dog", "horse", "ship", "truck", "cat")


def main(data: Path, folder: Path) -> None:
    arrays = dict(np.load(data))
    (folder / "images").mkdir(parents=True)
    rows = [str(COUNT), " ".join(ATTRIBUTES)]
    for number in range(COUNT):
        four = slice(4 * number, 4 * number + 4)
        mosaic = arrays["x_train"][four].reshape(2, 2, 32, 32, 3).transpose(0, 2, 1, 3, 4).reshape(64, 64, 3)
        Image.fromarray(mosaic).save(folder / "images" / f"{number}.png")
        shown = set(arrays["classes"][arrays["y_train"][four]])
        rows.append(" ".join([f"{number}.png", *("1" if name in shown else "-1" for name in ATTRIBUTES)]))
    (folder / "list_attr_mosaics.txt").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
