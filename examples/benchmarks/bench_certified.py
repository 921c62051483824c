"""Certified accuracy of CertifiedMLPClassifier, beside deel-torchlip.

The peer takes most of the time, so outside the large tables it runs only with --full.
"""

import functools
import time
from typing import NamedTuple

import _data
import _tables
import numpy as np
import torch
from _certified_peer import TorchlipNet, import_torchlip, tune
from _harness import Table, main
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from sklip import CertifiedMLPClassifier, LCCMLPClassifier
from sklip.nets import certified_radius, minimum_adversarial_noise

LARGE = ["pendigits", "satimage", "letter", "spambase"]
RAW = ["attrition", "bank_marketing", "pima", "segment"]
RADIUS, OTHER_RADII = 0.5, (0.25, 1)
PEER_IMAGE_STEPS = 3525  # 15 epochs
N_ATTACKED = 100
SCORES = ["sklip", "deel-torchlip"]
TIMES = ["sklip, s", "deel-torchlip, s"]
CELLS = "Certified test accuracy in %, with clean accuracy in brackets."


class Result(NamedTuple):
    certified: float
    clean: float
    seconds: float

    def __str__(self):
        return f"{self.certified:.1f} ({self.clean:.1f})"


NOT_RUN = Result(np.nan, np.nan, np.nan)


def timed(work, *args):
    start = time.process_time()
    return work(*args), time.process_time() - start


def result(is_right, radii, radius, seconds):
    shares = (is_right & (radii >= radius)).mean(), is_right.mean()
    return Result(*(100 * share for share in shares), seconds)


def mean(results):
    return Result(*np.mean(results, axis=0))


@functools.cache
def split(name, folder):
    X, y = _data.load(name, folder)
    X, X_test, y, y_test = train_test_split(
        X.to_numpy(np.float64), y, stratify=y, random_state=0
    )
    scaler = StandardScaler().fit(X)
    return scaler.transform(X), y, scaler.transform(X_test), y_test


@functools.cache
def tuned_peer(name, folder):
    """Return the peer's settings for `RADIUS`, and the seconds that they took."""
    import_torchlip()
    return timed(tune, *split(name, folder)[:2], RADIUS)


def run_sklip(data, radius, attack=False):
    """Return the result and, with `attack`, the median of radius over attack."""
    X, y, X_test, y_test = data
    model = CertifiedMLPClassifier(radius, device="cpu", random_state=0)
    _, seconds = timed(model.fit, X, y)
    is_right, radii = model.predict(X_test) == y_test, model.certified_radius(X_test)
    found = result(is_right, radii, radius, seconds)
    if not attack:
        return found, None
    rows = np.flatnonzero(is_right)[:N_ATTACKED]
    return found, tightness(radii[rows], minimum_adversarial_noise(model, X_test[rows]))


def tightness(radii, attacks):
    """Return the median of radius over attack, where the attack has succeeded."""
    if (radii > attacks).any():
        raise AssertionError("An attack has broken a certificate.")
    return np.median(radii[np.isfinite(attacks)] / attacks[np.isfinite(attacks)])


def run_peer(net, data, radius):
    X, y, X_test, y_test = data
    _, seconds = timed(net.fit, X, y, radius)
    classes, radii = net.certify(X_test)
    return result(classes == y_test, radii, radius, seconds)


def measure(data):
    """Return sklip's result at `RADIUS`, the majority's share, and the tightness."""
    ours, ratio = run_sklip(data, RADIUS, attack=True)
    return ours, 100 * np.bincount(data[3]).max() / len(data[3]), ratio


def compare_at_radius(options, names, method, with_peer):
    results = {}
    for name in options.select(names):
        data, peer, tuning = split(name, options.data), NOT_RUN, np.nan
        if with_peer:
            net, tuning = tuned_peer(name, options.data)
            peer = run_peer(net, data, RADIUS)
        results[name] = (*measure(data), peer, tuning)
        print(name, *results[name], flush=True)
    if not results:
        return []
    ours, floors, ratios, peers, tunings = zip(*results.values(), strict=True)
    means = mean(ours), np.mean(floors), np.mean(ratios), mean(peers)
    results["Mean"] = (*means, np.mean(tunings))
    return comparison(results, method)


def comparison(results, method):
    """Return a table with a row for each result, less the columns that were not run."""
    header = ["Set", *SCORES, "Majority class", "Radius / attack", *TIMES]
    rows = [[*header, "Its tuning, s"]]
    for name, (ours, floor, ratio, peer, tuning) in results.items():
        times = (f"{each:.1f}" for each in (ours.seconds, peer.seconds, tuning))
        rows.append([name, ours, peer, f"{floor:.1f}", f"{ratio:.2f}", *times])
    columns = [c for c in zip(*rows, strict=True) if not str(c[1]).startswith("nan")]
    header, *rows = zip(*columns, strict=True)
    return Table(header, rows, method)


def large_tables(options):
    method = (
        f"{CELLS} The radius is {RADIUS}, on standardised features and one 75/25 "
        "split. 'Radius / attack' is the median, over the first "
        f"{N_ATTACKED} right test rows, of sklip's radius over the distance at which "
        "minimum_adversarial_noise succeeds. Times are CPU seconds on one thread: "
        "sklip's whole fit with its trial runs, the peer's final fit, and its tuning."
    )
    return compare_at_radius(options, LARGE, method, with_peer=True)


def other_tables(options):
    names = [name for name in _data.GROUPS["numeric"] if name not in LARGE]
    method = "The method is that of the large tables."
    return compare_at_radius(options, names, method, with_peer=options.full)


def radii(options):
    rows, names = [], options.select(LARGE)
    sets = [split(name, options.data) for name in names]
    for radius in OTHER_RADII if names else ():
        ours = [run_sklip(data, radius)[0] for data in sets]
        nets = [tuned_peer(name, options.data)[0] for name in names]
        peer = [run_peer(*each, radius) for each in zip(nets, sets, strict=True)]
        for label, results in zip(SCORES, (ours, peer), strict=True):
            rows.append([radius, label, *results, mean(results)])
    method = (
        f"{CELLS} Each net is trained for the radius. The peer keeps the loss and the "
        f"steps that were tuned at {RADIUS}; its losses scale with the radius."
    )
    return Table(["Radius", "Net", *names, "Mean"], rows, method)


def raw_tables(options):
    rows = []
    for name in options.select(RAW):
        X, y, X_test, y_test = _tables.split(name, options.data, 2000)
        spreads = X.select_dtypes("number").std()
        for kind in CertifiedMLPClassifier, LCCMLPClassifier:
            model = kind(device="cpu", random_state=0).fit(X, y)
            is_right = model.predict(X_test) == y_test
            right, scales = X_test[is_right][:N_ATTACKED], spreads[spreads > 0]
            found = certified_radius(model, right, scales=scales)
            ratio = tightness(
                found, minimum_adversarial_noise(model, right, scales=scales)
            )
            figures = f"{100 * is_right.mean():.1f}", f"{np.median(found):.3f}"
            rows.append([name, kind.__name__, *figures, f"{ratio:.3f}"])
    method = (
        "Default nets on raw tables, with at most 2,000 training rows. All numbers may "
        "move, in standard deviations. The radius and its ratio to an attack's "
        f"distance are medians over the first {N_ATTACKED} right test rows."
    )
    return Table(
        ["Set", "Net", "Accuracy, %", "Radius", "Radius / attack"], rows, method
    )


def images(options):
    X, y, X_test, y_test = _data.load_fashion_mnist()
    X, X_test = ((pixels.reshape(len(pixels), -1) + 1) / 2 for pixels in (X, X_test))
    data, peer, tuning = (X, y, X_test, y_test), NOT_RUN, np.nan
    if options.full:
        net, tuning = timed(functools.partial(tune, tries_lengths=False), X, y, RADIUS)
        peer = run_peer(TorchlipNet(net.loss, PEER_IMAGE_STEPS), data, RADIUS)
    method = (
        "The method is that of the large tables, on pixels from 0 to 1, with all "
        "60,000 training and 10,000 test images."
    ) + options.full * " The peer's loss is tuned, and it trains for 15 epochs."
    return comparison({"Fashion-MNIST": (*measure(data), peer, tuning)}, method)


if __name__ == "__main__":
    torch.set_num_threads(1)
    main("certified", [large_tables, other_tables, radii, raw_tables, images])
