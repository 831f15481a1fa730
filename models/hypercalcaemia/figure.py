"""The patient on Fraser's plane."""

from itertools import pairwise

import numpy as np

from models.core.assessment import Assessment
from models.core.figures import PATIENT, RANGE, WIDTH, Figure, stated
from models.core.plots import NEUTRAL, Axis, Plot
from models.core.scores import Score, two_places
from models.hypercalcaemia.episode import SOURCES, limits_of
from models.hypercalcaemia.parameters import PARATHYROID, HypercalcaemiaParameters
from models.hypercalcaemia.plane import Plane, Points, features

SCORES = {"df1": Score("First function", two_places), "df2": Score("Second function", two_places)}


def on_the_plane(assessment: Assessment, p: HypercalcaemiaParameters, plane: Plane, grade: str) -> Figure:
    xs, ys = (assessment.span(key) for key in ("df1", "df2"))
    middle = complex(sum(xs) / 2, sum(ys) / 2)
    outline = _reachable(assessment, p, plane) + middle
    # A wide range may run off the plot, but some of it is always in view.
    nearest = min(outline.tolist(), key=lambda point: abs(point - complex(*p.centres[min(p.centres)])))
    shown = [
        complex(*centre) + side * p.radius * (1 + 1j) for centre in p.centres.values() for side in (-1, 1)
    ]
    shown += [nearest + side * (1 + 1j) for side in (-1, 1)]
    across, up = [point.real for point in shown], [point.imag for point in shown]
    plot = Plot(
        "The patient among the groups",
        Axis("First function", min(across) - 0.5, max(across) + 0.5),
        Axis("Second function", min(up) - 0.5, max(up) + 0.5),
        stated(SCORES, assessment, "df1", "df2"),
        WIDTH,
        equal_scales=True,
    )
    for group, (x, y) in p.centres.items():
        parathyroid = group in PARATHYROID
        kind = [name for name in p.centres if (name in PARATHYROID) == parathyroid]
        key = f"{', '.join(kind)}: {'parathyroid' if parathyroid else 'other causes'}" * (group == kind[0])
        plot.circle(x, y, p.radius, key, 0 if parathyroid else NEUTRAL)
        plot.text(x, y, group, offset=(0, -14 if abs(complex(x, y) - middle) < 0.8 else 0))
    if len(outline) == 1:
        plot.points([middle.real], [middle.imag], "This patient", PATIENT)
    else:
        lower, upper = np.array_split(outline[:-1], 2)
        lower, upper = np.append(lower, upper[0]), np.append(upper, lower[0])[::-1]
        steps = np.unique(outline.real)
        lows, highs = (np.interp(steps, chain.real, chain.imag) for chain in (lower, upper))
        plot.band(steps, lows, highs, RANGE, PATIENT)
        for start, end in pairwise(outline):
            plot.segment((start.real, start.imag), (end.real, end.imag), PATIENT)
    caption = "The nearest centre gives the group. "
    if assessment.result == "equivocal":
        caption = "The patient lies inside circles of both kinds, so no group is given. "
    elif "equivocal" in assessment.possible:
        caption = "The nearest centre gives the group, but inside circles of both kinds it is equivocal. "
    caption += f"The centres are {grade}."
    if len(outline) > 1:
        caption += " The range covers the usual values of the unknown results."
    return Figure.of(plot, caption)


def _reachable(assessment: Assessment, p: HypercalcaemiaParameters, plane: Plane) -> Points:
    """The closed outline of all that the unknown inputs allow, round its middle and from its left end."""
    inputs = assessment.inputs
    panel = [next(((it, inputs[it]) for it in names if it in inputs), None) for names in SOURCES.values()]
    low, high = features(np.reshape(limits_of(panel, p), (-1, 2)).T, p.alp_per_king_armstrong)
    edges = (high - low) * plane.weights
    edges = np.where(edges.real < 0, -edges, edges)[edges != 0]
    edges = edges[np.argsort(np.angle(edges))]
    outline: Points = np.concatenate([[0], edges, -edges]).cumsum() - edges.sum() / 2
    return outline
