"""Accuracy and speed of the LCC and MaxGain nets, and the tightness of their bounds."""

from _harness import main
from _lipschitz_accuracy import accuracy, published, wrong_labels
from _lipschitz_growth import growth
from _lipschitz_search import search
from _lipschitz_speed import bound, projection, speed

if __name__ == "__main__":
    sections = [accuracy, published, wrong_labels, speed, projection, search, bound]
    main("lipschitz", [*sections, growth])
