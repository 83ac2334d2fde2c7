"""A synthetic sample of measurements: hand gestures, as a band of six sensors on different people would record them."""

from __future__ import annotations

import numpy as np

GESTURES = ("fist", "open", "pinch", "point")
SENSORS = tuple(f"sensor_{number}" for number in range(1, 7))
TRAINING, NEW = ("p1", "p2", "p3", "p4"), ("p5", "p6")
ROWS = 240
#: What each gesture does to each sensor.
_PATTERNS = np.array([[5, 4, 1, 0, 1, 3], [1, 1, 4, 5, 2, 0], [4, 1, 0, 3, 4, 1], [1, 4, 2, 1, 5, 3]])


def recordings(people: tuple[str, ...], seed: int) -> list[dict[str, str]]:
    """The band sits differently on each person, which moves every gesture; and each makes them in their own way."""
    rng, rows = np.random.default_rng(seed), []
    for person in people:
        centres = 20 + _PATTERNS + rng.normal(0, 2.0, len(SENSORS)) + rng.normal(0, 0.6, _PATTERNS.shape)
        for number, label in enumerate(rng.choice(len(GESTURES), ROWS, p=rng.dirichlet([15] * len(GESTURES)))):
            values = {
                name: f"{value:.2f}" for name, value in zip(SENSORS, rng.normal(centres[label], 1.2), strict=True)
            }
            rows.append({"id": f"{person}-{number + 1}", "scope": person, **values, "label": GESTURES[label]})
    return rows
