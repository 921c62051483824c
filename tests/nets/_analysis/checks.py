"""The property that every certificate must have, tried by brute force."""

import itertools

import numpy as np
import pandas as pd

from sklip.nets import certified_radius, minimum_adversarial_noise


def moved(rows, features, shift):
    """Return a pandas frame after a shift of some columns, which keep float32."""
    result = rows.copy()
    for name, change in zip(features, shift.T, strict=True):
        if rows[name].dtype.kind == "M":
            result[name] += pd.to_timedelta(np.trunc(1e6 * change), unit="us")
            continue
        values = rows[name].astype(float) + change
        result[name] = values.astype(np.float32) if rows[name].dtype == "f4" else values
    return result


def check_radius_holds(model, rows, features, norm=2, scales=None, wrap=None):
    """Try a grid inside each radius, and the attack. Return the radii and its sizes."""
    wrap = wrap or (lambda frame: frame)
    options = {"features": features, "scales": scales}
    radius = certified_radius(model, wrap(rows), norm, **options)
    size, noise = minimum_adversarial_noise(
        model, wrap(rows), norm, max_iter=5, return_noise=True, **options
    )
    assert (radius <= size).all()
    predicted, found = model.predict(wrap(rows)), np.isfinite(size)
    is_moving = rows.columns.isin(features)
    assert not noise[found][:, ~is_moving].any()
    noise = np.nan_to_num(noise[:, rows.columns.get_indexer(features)])
    differs = model.predict(wrap(moved(rows, features, noise))) != predicted
    assert differs.reshape(len(rows), -1).any(axis=1)[found].all()

    units = np.array([(scales or {}).get(name, 1) for name in features])
    np.testing.assert_allclose(
        np.linalg.norm(noise / units, norm, 1)[found], size[found]
    )
    grid = [d for d in itertools.product((-1, 0, 1), repeat=len(features)) if any(d)]
    directions = [np.tile(d, (len(rows), 1)) for d in grid] + [noise / units + 1e-300]
    reach = np.minimum(radius, 1e6)[:, None] * units
    with np.errstate(all="ignore"):
        shifts = [
            np.nan_to_num(d / np.linalg.norm(d, norm, 1, keepdims=True), posinf=0)
            * (share * reach)
            for d in directions
            for share in (0.3, 0.7, 1)
        ]
    many = pd.concat([rows] * len(shifts), ignore_index=True)
    again = model.predict(wrap(moved(many, features, np.concatenate(shifts))))
    assert (again == np.concatenate([predicted] * len(shifts))).all()
    return radius, size
