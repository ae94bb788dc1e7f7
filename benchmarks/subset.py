"""The first images of each class of an .npz, averaged over squares of FACTOR pixels.

python benchmarks/subset.py cifar10.npz OUT.npz TRAIN_IMAGES TEST_IMAGES FACTOR
"""

import sys

import numpy as np
from PIL import Image


def main(source: str, out: str, train: str, test: str, factor: str) -> None:
    arrays = dict(np.load(source))
    for part, most in (("train", int(train)), ("test", int(test))):
        images, labels = arrays[f"x_{part}"], arrays[f"y_{part}"]
        kept = np.sort(np.concatenate([np.flatnonzero(labels == label)[:most] for label in np.unique(labels)]))
        arrays[f"x_{part}"] = np.stack([Image.fromarray(image).reduce(int(factor)) for image in images[kept]])
        arrays[f"y_{part}"] = labels[kept]
    np.savez(out, **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
