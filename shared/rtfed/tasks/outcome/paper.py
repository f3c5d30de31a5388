"""What a paper's methods say of a model of a yes-no endpoint."""

from collections.abc import Sequence
from dataclasses import replace

from rtfed.arrays import FloatArray
from rtfed.federation.task import Results
from rtfed.learners import trees
from rtfed.learners.problem import Learner
from rtfed.report.page import Block
from rtfed.studies.registry import releases_of
from rtfed.tabular.accounts import Account, listed, penalty_words
from rtfed.tabular.methods_text import described
from rtfed.tabular.models import Model, with_weights
from rtfed.tabular.paper import paper_blocks
from rtfed.tabular.rows import Row
from rtfed.tasks.outcome.model import Classifier, LkbModel, classifiers
from rtfed.tasks.outcome.settings import Settings

_CALIBRATION = (
    "The calibration slope is from a logistic regression of the outcome on the predicted log odds, and the intercept"
    " from one with those as an offset."
)
_WITH_NOISE = " Both were fitted to a histogram of the risks that was estimated from noisy sums."
_KINDS = {
    "logistic": "a logistic regression",
    "svm": "a support-vector machine with the squared hinge loss",
    "tree": "a decision tree",
    "forest": "a random forest",
    "boosting": "gradient-boosted trees",
}


def paper(results: Results[Settings, Row, Model], page: Sequence[Block]) -> list[Block]:
    assert results.study
    _, model, settings = results.shown()
    accounts = [_account(*each, settings) for each in with_weights(classifiers(settings), model.weights)]
    return paper_blocks(results, page, accounts, releases_of(results.study))


def _account(classifier: Classifier, weights: FloatArray, settings: Settings) -> Account:
    event, learners = classifier.endpoint.event, classifier.learners
    usual = Account(
        outcome=f"{described(event, settings.columns[event])}, as yes or no",
        model="",
        output="the probability of the outcome",
        is_linear=False,
        scores_training=True,
        estimators={"Calibration *": _CALIBRATION + (_WITH_NOISE if settings.noisy else "")},
    )
    if isinstance(classifier, LkbModel):
        return _lkb_account(usual, classifier, settings)
    chosen, _ = classifier.candidates.chosen(weights)
    model = f"The model was {_learner_words(chosen, noisy=settings.noisy)}"
    if len(learners) > 1:
        model += (
            f" It had the highest AUC in a {classifier.folds}-fold cross-validation, among its own training patients,"
            f" of {len(learners)} candidates: {listed(learner.label for learner in learners)}."
        )
    is_linear, is_single = chosen.is_linear and chosen.kernel == "linear", len(learners) == 1
    return replace(usual, model=model, is_linear=is_linear, scores_training=chosen.is_linear and is_single)


def _lkb_account(usual: Account, classifier: LkbModel, settings: Settings) -> Account:
    lkb, parameters = classifier.lkb, "TD50 and m"
    if settings.lkb_columns(lkb) == [lkb.dose]:
        dose = described(lkb.dose, settings.columns[lkb.dose])
    else:
        dose = f"the generalised equivalent uniform dose of {lkb.dose}"
        dose += f", in 2 Gy fractions with an alpha/beta of {lkb.alpha_beta_gy:g} Gy" if lkb.alpha_beta_gy else ""
        dose += f", with n fixed at {lkb.n:g}" if lkb.n else ""
        parameters = parameters if lkb.n else "TD50, m and n"
    fit = "by maximum likelihood on exact sums, with profile-likelihood intervals"
    if settings.noisy:
        fit = "by gradient descent on noisy sums, in which patients with unusual doses weighed less"
    return replace(
        usual,
        predictor=f"The one predictor was {dose}.",
        model=f"The model was that of Lyman, Kutcher and Burman. {parameters} were fitted {fit}. A parameter that the"
        " patients did not fix is marked in the report; if none is given, the model predicts with a prior.",
    )


def _learner_words(learner: Learner, *, noisy: bool) -> str:
    kind = _KINDS[learner.kind]
    if learner.is_linear:
        features = (
            f" with an RBF kernel, as {2 * learner.frequencies} random features" if learner.kernel == "rbf" else ""
        )
        return f"{kind}{features}, {penalty_words(learner, noisy=noisy)}"
    count, depth = trees.grown(learner, noisy=noisy)
    size = f"depth at most {depth}" if learner.kind == "tree" else f"{count} trees of depth at most {depth}"
    return f"{kind} ({size}), grown from {'noisy' if noisy else 'exact'} histograms that were summed over the sites."
