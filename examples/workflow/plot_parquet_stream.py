"""
Learn from a Parquet file in chunks, with checkpoints
=====================================================

A file too large for memory is read a chunk at a time. After each chunk the model is
saved with the number of chunks that it has learned, so a stopped job resumes where it
was and ends with the same model as one that never stopped.
"""

import itertools
import tempfile
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from sklip import SGTClassifier


def make_orders(n_rows, seed):
    rng = np.random.default_rng(seed)
    orders = pd.DataFrame(
        {
            "weight": rng.lognormal(size=n_rows),
            "distance": rng.uniform(0, 900, n_rows),
            "carrier": rng.choice(["air", "rail", "road"], n_rows),
        }
    )
    reach = orders["carrier"].map({"air": 1200, "rail": 700, "road": 400})
    strain = (orders["distance"] + 80 * orders["weight"]) / reach
    return orders.assign(late=strain > rng.normal(1, 0.1, n_rows))


folder = tempfile.TemporaryDirectory()
source = Path(folder.name, "orders.parquet")
make_orders(60_000, seed=0).to_parquet(source, row_group_size=10_000)
held_out = make_orders(5_000, seed=1)
X_test, y_test = held_out.drop(columns="late"), held_out["late"]

# %%
# A checkpoint is written under another name and then renamed, so a crash never leaves
# half a file.


def new_job():
    return {"model": SGTClassifier(random_state=0), "chunks_done": 0, "errors": []}


def train(checkpoint, stop_at=None):
    job = joblib.load(checkpoint) if checkpoint.exists() else new_job()
    with pq.ParquetFile(source) as file:
        batches = file.iter_batches(batch_size=2_000)
        for batch in itertools.islice(batches, job["chunks_done"], stop_at):
            chunk = batch.to_pandas()
            y = chunk.pop("late")
            job["model"].partial_fit(chunk, y, classes=[False, True])
            job["chunks_done"] += 1
            job["errors"].append(1 - job["model"].score(X_test, y_test))
            joblib.dump(job, checkpoint.with_suffix(".tmp"))
            checkpoint.with_suffix(".tmp").replace(checkpoint)
    return job


train(Path(folder.name, "stopped.joblib"), stop_at=12)
resumed = train(Path(folder.name, "stopped.joblib"))
steady = train(Path(folder.name, "steady.joblib"))
folder.cleanup()

same = np.array_equal(
    *(job["model"].predict_proba(X_test) for job in (resumed, steady))
)
print("The resumed model equals the uninterrupted one:", same)

# %%
rows = 2_000 * np.arange(1, resumed["chunks_done"] + 1)
_, ax = plt.subplots(layout="constrained")
ax.plot(rows, steady["errors"], label="uninterrupted")
ax.plot(rows, resumed["errors"], "o", label="stopped and resumed")
ax.axvline(rows[11], color="0.6", linestyle="--", label="the stop")
ax.set(xlabel="Rows learned", ylabel="Error on held-out orders")
ax.legend()
plt.show()
