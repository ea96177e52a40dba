"""A result's pixel totals, scores and jackknife replicates in each condition.

For a sampled condition, the totals on all images are estimated from the images that were scored.
"""

import numpy as np

from evaluator.measures import OPTIONAL_MEASURES
from evaluator.metrics.estimation import Sampled, estimated_totals
from evaluator.metrics.jackknife import MOST_REPLICATES, jackknife, why_no_intervals
from evaluator.metrics.robustness import Scores
from evaluator.metrics.segmentation import Metric
from evaluator.results.data import ResultData
from evaluator.sampling import sampling_schedule
from manifests.conditions import CLEAN


def totals_of(result: ResultData) -> dict[str, np.ndarray]:
    """Return the true, predicted and correct pixels (3, class) of each condition and attack.

    The totals of a sampled condition are estimates for all images.
    """
    totals = {name: np.array(counts.totals) for name, counts in result.counts.items()}
    if result.samples:
        totals |= estimated_totals(result.counts[CLEAN.name], _sampled(result))
    return totals | {attack.name: np.array(c.totals) for attack, c in result.attacks.items()}


def scores_of(result: ResultData, metric: Metric) -> Scores:
    """Return a metric's score in each condition and under each attack."""
    return Scores({name: metric(*totals) for name, totals in totals_of(result).items()})


def optional_measure_totals(result: ResultData) -> dict[str, Scores]:
    """Return the counts of each optional measure, summed over the images of each condition.

    The dict is keyed by measure name, and has only the measures that the result stores.
    """
    sampled = {name: result.rows(name) for name in result.samples}
    totals = {}
    for measure in OPTIONAL_MEASURES:
        own = {
            n: found[measure.name] for n, found in result.arrays.items() if measure.name in found
        }
        if own:
            totals[measure.name] = Scores(measure.totals(own, sampled))
    return totals


def optional_measure_scores(result: ResultData, totals: dict[str, Scores]) -> dict[str, Scores]:
    """Compute the optional measures' scores in each condition from their `optional_measure_totals`.

    The dict is keyed by score name. A sampled condition with too few images for a measure gets NaN.
    """
    scores = {}
    for measure in (measure for measure in OPTIONAL_MEASURES if measure.name in totals):
        found = {
            name: measure.scores(total) for name, total in totals[measure.name].by_name.items()
        }
        too_few = [
            name
            for name in result.samples
            if name in found and len(result.rows(name)) < measure.fewest_sampled_images
        ]
        for key, heading in measure.headings.items():
            if result.dataset.background or not heading.needs_background:
                values = Scores({name: np.asarray(found[name][key], float) for name in found})
                scores[key] = values.without(too_few)
    return scores


def replicates_of(result: ResultData, metric: Metric) -> Scores:
    """Return the jackknife replicates of each condition's score.

    They are all NaN if there are too few images, overall or of some class, for a reliable interval.
    """
    if why_no_intervals(result.true_pixels, result.classes, metric):
        groups = min(result.images, MOST_REPLICATES)
        return Scores(dict.fromkeys(result.counts, np.full(groups, np.nan)))
    whole = {name: counts for name, counts in result.counts.items() if name not in result.samples}
    order = sampling_schedule(result.description.ids[: result.images]).order
    return jackknife(whole, _sampled(result), metric, order)


def _sampled(result: ResultData) -> dict[str, Sampled]:
    return {name: Sampled(result.rows(name), result.counts[name]) for name in result.samples}
