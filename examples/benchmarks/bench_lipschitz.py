"""Accuracy and speed of the LCC and MaxGain nets, and the tightness of their bounds."""

from pathlib import Path

from _harness import main
from _lipschitz_accuracy import accuracy, published, wrong_labels
from _lipschitz_cifar import cifar
from _lipschitz_speed import bound, projection, search, speed


def add_arguments(parser):
    parser.add_argument(
        "--cifar", type=Path, help="a folder with CIFAR-10's batches, binary or Python"
    )


if __name__ == "__main__":
    sections = [accuracy, published, wrong_labels, speed, projection, search, bound]
    main("lipschitz", [*sections, cifar], add_arguments)
