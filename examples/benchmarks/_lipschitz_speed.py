"""What the projections cost, and how tight bounds are."""

import time
from functools import partial

import numpy as np
import torch
from _harness import Table, compile_seconds, spread
from sklearn.preprocessing import scale
from skorch import NeuralNetClassifier
from threadpoolctl import threadpool_limits

from sklip import LCCMLPClassifier, LCCNetClassifier, MaxGainMLPClassifier
from sklip.lipschitz import lipschitz_lower_bound
from sklip.nets import MLP, ConvNet, LipschitzConstraint

NORMS = (1, 2, np.inf)


def load_scaled(options, name):
    X, y = options.load(name)
    return scale(X.to_numpy(np.float64)).astype(np.float32), y


def interleaved_seconds(fits, repeats, timer=time.perf_counter):
    """Time each fit in turn, `repeats` times, so that drift hits all of them alike."""
    times = np.empty((len(fits), repeats))
    for repeat in range(repeats):
        for i, fit in enumerate(fits):
            start = timer()
            fit()
            times[i, repeat] = timer() - start
    return times


def stock_skorch(module, **options):
    return NeuralNetClassifier(
        module,
        criterion=torch.nn.CrossEntropyLoss,
        optimizer=torch.optim.Adam,
        lr=0.001,
        iterator_train__shuffle=True,
        train_split=None,
        verbose=0,
        **options,
    )


@threadpool_limits.wrap(1)
def speed(options):
    X, y = load_scaled(options, "letter")
    epochs, repeats = (5, 7) if options.full else (2, 5)
    recipe = {"batch_size": 100, "max_epochs": epochs, "device": "cpu"}
    lcc = partial(LCCMLPClassifier, encode=False, batch_norm=True, **recipe)
    models = {
        "skorch, no projection": stock_skorch(MLP(X.shape[1], y.max() + 1), **recipe),
        "sklip, no projection": lcc(max_norm=None),
        **{f"LCC, norm {p}": lcc(max_norm=4.0, norm=p) for p in NORMS},
        "MaxGain, norm 2": MaxGainMLPClassifier(
            max_gain=3.0, batch_norm=True, **recipe
        ),
    }
    for model in models.values():
        model.fit(X[:1000], y[:1000])
    fits = [partial(model.fit, X, y) for model in models.values()]
    times = interleaved_seconds(fits, repeats, time.process_time)
    steps = epochs * len(X) / 100
    rows = [
        [name, spread(own / steps, scale=1000), spread(times[0] / own)]
        for name, own in zip(models, times, strict=True)
    ]
    cold, warm = compile_seconds(
        "from sklip import LCCMLPClassifier as Net\n"
        "X, y = [[0], [1]], [0, 1]\nNet(max_norm=None, max_epochs=1).fit(X, y)",
        "Net(max_norm=4.0, max_epochs=1).fit(X, y)",
    )
    method = (
        "CPU time of whole fits on letter, on one thread: the same 2 x 100 net with "
        f"batch norm, Adam and batches of 100; {epochs} epochs, {repeats} repeats, "
        "fixed limits. Apart from "
        f"that, compiling the projection takes {cold:.1f} s once, and loading it "
        f"{warm:.1f} s in each later process."
    )
    return Table(["Net", "ms a step", "Times as fast as skorch"], rows, method)


def clock(device):
    """Return the time, once `device` has done all that it was asked to."""
    if torch.device(device).type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


class TimedConstraint(LipschitzConstraint):
    """Records the seconds of each projection, and of the whole step that it ends."""

    def on_train_begin(self, net, **kwargs):
        super().on_train_begin(net)
        self.records_ = []

    def on_batch_begin(self, net, **kwargs):
        self.start_ = clock(net.device)

    def on_batch_end(self, net, **kwargs):
        stepped = clock(net.device)
        super().on_batch_end(net, **kwargs)
        end = clock(net.device)
        self.records_.append((end - stepped, end - self.start_))

    def on_train_end(self, net, **kwargs):
        start = clock(net.device)
        super().on_train_end(net)
        self.final_seconds_ = clock(net.device) - start


def projection(options):
    n_steps, n_warm_up = (40 if options.full else 8), 2
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (100 * (n_steps + n_warm_up), 1, 28, 28))
    y = np.arange(len(X)) % 10
    rows = []
    for norm in NORMS:
        callbacks = [("timer", TimedConstraint(4.0, norm))]
        model = LCCNetClassifier(
            ConvNet, max_norm=None, batch_size=100, max_epochs=1, callbacks=callbacks
        ).fit(X, y)
        timer = dict(model.net_.callbacks_)["timer"]
        own, whole = np.array(timer.records_[n_warm_up:]).T
        cells = [spread(t, 1, 1000) for t in (whole, own)]
        share = spread(own / whole, 1, 100)
        rows.append([norm, *cells, share, spread(timer.final_seconds_)])
    header = ["Norm", "Step, ms", "Projection, ms", "Share, %", "Exact projection, s"]
    method = (
        f"{n_steps} steps of the default ConvNet on batches of 100 random 28 x 28 "
        "images. The exact projection runs once, when training ends."
    )
    return Table(header, rows, method)


def bound(options):
    names = options.names("numeric")
    rows = []
    for name in (
        names if options.full else options.select(["vehicle", "vowel", "segment"])
    ):
        X, y = load_scaled(options, name)
        results = []
        for seed in range(3 if options.full else 2):
            model = LCCMLPClassifier(max_norm=4.0, random_state=seed).fit(X, y)
            start = time.perf_counter()
            upper = model.lipschitz_bound(2)
            elapsed = time.perf_counter() - start
            lower = lipschitz_lower_bound(model.module_, X, 2)
            results.append((upper, lower, upper / lower, elapsed))
        rows.append([name, *map(spread, np.transpose(results))])
    header = ["Set", "Upper bound", "Lower bound", "Ratio", "Upper bound's seconds"]
    method = (
        "The l2 Lipschitz constant of LCCMLPClassifier(max_norm=4) (2 x 100, with "
        "batch norm), over seeds. The lower bound is the steepest Jacobian found."
    )
    return Table(header, rows, method)
