"""
A small service
===============

Orders arrive as JSON, and each gets an interval for its delivery time at once. The true
time comes 200 orders later, and is then learned. From order 3,000 on, orders carry a
new field, and at order 6,000 a road closes, which raises an alarm. The service is
stopped and resumed from a checkpoint, and answers exactly as one that never stopped.
"""

import json
import pickle
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from sklip import SGTRegressor

N_ORDERS, DELAY, NEW_FIELD, CLOSURE = 9000, 200, 3000, 6000

rng, queue = np.random.default_rng(0), []
minutes = np.empty(N_ORDERS)
for i in range(N_ORDERS):
    km, floor = rng.uniform(1, 20), int(rng.integers(6))
    depot = rng.choice(["north", "south", "east"])
    detour = 30 * (i >= CLOSURE and depot == "east")
    minutes[i] = 10 + 2 * km + 4 * floor + detour + rng.normal(scale=1 + km / 10)
    order = {"km": km, "depot": depot} | ({"floor": floor} if i >= NEW_FIELD else {})
    queue.append(json.dumps({"id": i, "order": order}))
    if i >= DELAY:
        queue.append(json.dumps({"id": i - DELAY, "minutes": minutes[i - DELAY]}))


# %%
# The service's whole state is the model, the orders that wait for their labels, and its
# place in the queue. They are saved together, and the file is swapped in at once.


def serve(checkpoint, stop):
    """Work through the queue up to message `stop`; return the intervals by order."""
    model, waiting, first = (
        SGTRegressor(drift=True, horizon=DELAY, random_state=0),
        {},
        0,
    )
    if checkpoint.exists():
        model, waiting, first = pickle.loads(checkpoint.read_bytes())
    answers = {}
    for at, message in enumerate(map(json.loads, queue[first:stop]), first + 1):
        if "order" in message:
            waiting[message["id"]] = order = message["order"]
            if hasattr(model, "n_features_in_"):  # It has had its first label.
                answers[message["id"]] = model.predict_interval([order])[0].tolist()
        else:
            model.partial_fit([waiting.pop(message["id"])], [message["minutes"]])
            if model.n_samples_seen_ in model.drift_points_:
                print(f"Alarm at the label of order {message['id']}")
        if at % 5000 == 0:
            draft = checkpoint.with_suffix(".part")
            draft.write_bytes(pickle.dumps((model, waiting, at)))
            draft.replace(checkpoint)
    return model, answers


with tempfile.TemporaryDirectory() as folder:
    model, answers = serve(Path(folder, "steady.pkl"), len(queue))
    _, before = serve(Path(folder, "stopped.pkl"), 11_111)
    _, after = serve(Path(folder, "stopped.pkl"), len(queue))
print("Same answers after resuming:", before | after == answers)
print("Fields:", model.feature_names_in_, "Alarms:", model.drift_points_)

# %%
# The intervals narrow once the new field is learned. After the closure they miss more
# orders for a while, and widen until the trees have caught up.

ids, (low, high) = np.array(list(answers))[100:], np.array([*answers.values()])[100:].T
is_covered, window = (low <= minutes[ids]) & (minutes[ids] <= high), np.ones(300) / 300
_, axes = plt.subplots(2, sharex=True, figsize=(8, 4.5), layout="constrained")
curves = {"Covered, %": 100 * is_covered, "Width, minutes": high - low}
for ax, (label, values) in zip(axes, curves.items(), strict=True):
    ax.plot(ids[299:], np.convolve(values, window, "valid"))
    ax.axvline(NEW_FIELD, color="gray", label="new field")
    ax.axvline(CLOSURE, color="black", label="road closes")
    for point in model.drift_points_:  # It counts rows learned, which come late.
        ax.axvline(point + DELAY, color="red", linestyle=":", label="alarm")
    ax.set_ylabel(label)
axes[0].set_title("90% intervals, over the last 300 orders")
axes[1].set_xlabel("Order")
axes[0].legend()
plt.show()
