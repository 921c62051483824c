"""Accuracy and speed of the LCC and MaxGain nets, and the tightness of their bounds."""

from _harness import main
from _lipschitz_accuracy import published, wrong_labels
from _lipschitz_defaults import accuracy, few_rows, noisy, regression, text
from _lipschitz_growth import growth
from _lipschitz_speed import bound, projection, speed

if __name__ == "__main__":
    scores = [noisy, accuracy, regression, text, few_rows, published, wrong_labels]
    main("lipschitz", [*scores, speed, projection, bound, growth])
