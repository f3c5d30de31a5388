"""What a task tells a paper's methods about one of its models, and the words that the tasks share for that."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from rtfed.learners.problem import Learner


@dataclass(frozen=True, kw_only=True)
class Account:
    outcome: str
    """It completes "The outcome was ..."."""
    model: str
    """Whole sentences on its kind and its fit. They are not used for a model that was not fitted in this study."""
    output: str
    """It completes "It gives ..."."""
    is_linear: bool
    """In its terms, so that a number without a spline has a straight effect."""
    scores_training: bool
    """Whether its training patients score it too, each as if left out."""
    estimators: Mapping[str, str]
    """Whole sentences, each under a pattern for the names of tables, or for the labels of scores, that it explains.
    One is used only if the report has a match."""
    predictor: str = ""
    """For a model with a form of its own, the sentence that takes the place of the predictors and their forms."""


def listed(names: Iterable[str], word: str = "and") -> str:
    *others, last = names
    return f"{', '.join(others)} {word} {last}" if others else last


def penalty_words(learner: Learner, *, noisy: bool) -> str:
    """How a linear or hazard model was fitted. It follows the model's name and a comma."""
    if not learner.penalty:
        penalty = "without a penalty"
    else:
        mixed = f"an elastic-net (lasso share {learner.l1_ratio:g})"
        kind = {0.0: "a ridge", 1.0: "a lasso"}.get(learner.l1_ratio, mixed)
        penalty = f"with {kind} penalty of {learner.penalty:g} on the summed loss, which was fixed beforehand"
    text = f"on terms scaled by their mean and standard deviation, {penalty}."
    if not noisy:
        return f"{text} It was fitted by Newton's method on exact sums, which equals a fit to the pooled records."
    text += " It was fitted by gradient descent on noisy sums, in which patients with unusual predictors weighed less."
    return (
        f"{text} The ridge was strengthened in step with the noise."
        if learner.penalty * (1 - learner.l1_ratio)
        else text
    )
