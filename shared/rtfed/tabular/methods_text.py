"""A paper's methods, sentence by sentence. Each is made from the study, and says which items of TRIPOD+AI it serves."""

import fnmatch
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

from rtfed.dosimetry.metrics import metric_named
from rtfed.federation.task import Results
from rtfed.privacy.release import Release
from rtfed.report.arms import ARMS
from rtfed.schema.columns import Column
from rtfed.schema.study import Study
from rtfed.tabular.accounts import Account, listed
from rtfed.tabular.contents import Contents
from rtfed.tabular.models import Model
from rtfed.tabular.preparing import Preparation
from rtfed.tabular.settings import EndpointSettings


class Statement(NamedTuple):
    text: str
    items: str = ""
    """Their numbers, with spaces between."""


class Writer:
    """`accounts` has one for each model, and `releases` is the study's plan."""

    def __init__(
        self,
        results: Results[Any, Any, Model],
        accounts: Sequence[Account],
        releases: Sequence[Release[Any]],
        page: Contents,
    ) -> None:
        assert results.study
        self._results, self._accounts, self._releases, self._page = results, accounts, releases, page
        self._study: Study = results.study.among(len(results.sites))
        self._arm, self._model, settings = results.shown()
        self._settings: EndpointSettings = settings
        self.fitted = [not (results.evaluation or endpoint.is_fixed) for endpoint in self._settings.endpoints]
        """For each model, whether this study's patients had a part in it."""

    def paragraphs(self) -> dict[str, list[Statement]]:
        """By topic."""
        found = {"Design": [*self._design()], "Patients": [*self._patients()], "Missing values": [*self._missing()]}
        for index, endpoint in enumerate(self._settings.endpoints):
            topic = f"Model ({endpoint.name})" if len(self._accounts) > 1 else "Model"
            found[topic] = [*self._inputs(index), *self._fit(index)]
        software = f"The analysis ran in rtfed {version('rtfed')}, from a study file that holds all of its settings."
        return found | {
            "Validation": [*self._scoring(), *self._measures(), *self._sites()],
            "Privacy": [*self._privacy()],
            "Software": [Statement(software, "18f")],
        }

    def _design(self) -> Iterator[Statement]:
        results, study = self._results, self._study
        if results.simulated_data:
            yield Statement("THE DATA ARE SIMULATED, so no figure of this study holds for real patients.")
        count, equations = len(self.fitted), [endpoint.form.equation for endpoint in self._settings.endpoints]
        models = "a prediction model" if count == 1 else f"{count} prediction models"
        if not any(self.fitted):
            aim = f"validated {models}" if results.doubt_of_externality else f"validated {models} externally"
        elif any(equations):
            aim = f"validated and recalibrated {models}" if all(equations) else f"developed or validated {models}"
        else:
            aim = f"developed {models}"
        sites = f"{len(results.sites)} site{'s' if len(results.sites) > 1 else ''} ({listed(results.sites)})"
        if results.simulation:
            yield Statement(f"We {aim} in a simulation of a federated study at {sites}, run on one machine.", "4")
        else:
            yield Statement(f"We {aim} in a federated study at {sites}. No patient record left a site.", "4 6a")
        if results.doubt_of_externality:
            yield Statement(results.doubt_of_externality)
        if results.comparison:
            arms = " ".join(f"{arm}: {ARMS[arm]}" for arm in results.scores)
            yield Statement(f"These ways to train were run. {arms} The model below is the {self._arm} one.")
        if study.purpose.strip():
            yield Statement(f"The study's stated purpose: {_sentence(study.purpose)}")
        if study.ethics_reference.strip():
            yield Statement(f"Ethics reference: {_sentence(study.ethics_reference)}", "17")

    def _patients(self) -> Iterator[Statement]:
        table = self._settings.table
        rules = [
            *map(str, table.eligible),
            *([f"the course of radiotherapy is {table.course}"] if table.course else []),
        ]
        if rules:
            yield Statement(f"Of each site's cohort, a patient was eligible if {'; and '.join(rules)}.", "6b")
        else:
            yield Statement("The study set no rule of eligibility beyond each site's choice of its cohort.")
        if not self._results.simulation:
            yield Statement("Anyone whom a site had excluded, or who had no privacy budget left, was not counted.")
        lenient = [name for name, column in table.columns.items() if column.if_invalid == "missing"]
        text = "Units, ranges and levels were declared beforehand, and were the same at all sites."
        if len(lenient) == len(table.columns):
            text += " A value that was illegible or outside them counted as missing."
        else:
            text += " A patient with a value that was illegible or outside them was left out"
            text += f", except that in {listed(lenient)} such a value counted as missing." if lenient else "."
        yield Statement(text, "7")

    def _missing(self) -> Iterator[Statement]:
        settings = self._settings
        needed = [
            name
            for name, column in (settings.table.columns | settings.columns).items()
            if column.if_missing == "leave-out"
            and column.fill is None
            and (not column.optional or (metric_named(name) and name in settings.predictor_columns))
        ]
        needed = list(
            dict.fromkeys(name if name in settings.table.columns else "a DVH that is used" for name in needed)
        )
        outcomes = {name for endpoint in settings.endpoints for name in (endpoint.event, endpoint.time) if name}
        lacked = listed(needed if outcomes.issubset(needed) else [*needed, "the outcome"], "or")
        yield Statement(f"Patients were left out if they lacked {lacked}.", "11")
        if fills := {name: column.fill for name, column in settings.table.columns.items() if column.fill is not None}:
            values = (f"{name} as {str(fill).removesuffix('.0')}" for name, fill in fills.items())
            yield Statement(f"Where it was missing, we took {listed(values)}.")
        if settings.impute:
            source = "the model's own equations" if self._results.evaluation else "linear regression"
            yield Statement(
                f"Missing values of {listed(dict.fromkeys(settings.impute))} were imputed once, by {source} on the"
                " other predictors and without the outcome. No interval allows for that imputation."
            )
        marked = [item.column for endpoint in settings.endpoints for item in endpoint.predictors if item.missing]
        if marked:
            yield Statement(
                f"A missing value of {listed(dict.fromkeys(marked), 'or')} had an indicator term of its own."
            )

    def _inputs(self, index: int) -> Iterator[Statement]:
        settings, account = self._settings, self._accounts[index]
        form = settings.endpoints[index].form
        yield Statement(f"The outcome was {account.outcome}.", "8a")
        if account.predictor:
            yield Statement(account.predictor, "9a 9b 12b")
            return
        names = list(dict.fromkeys(item.column for item in form.predictors))
        declared = [described(name, settings.columns[name]) for name in names if name in settings.table.columns]
        if computed := [
            metric for name in names if name not in settings.table.columns and (metric := metric_named(name))
        ]:
            structures = dict.fromkeys(metric.structure for metric in computed)
            declared.append(f"{len(computed)} dose-volume metrics of {listed(structures)}")
        yield Statement(f"The predictors were {listed(declared)}.", "9b")
        knots = Preparation(settings, self._model.preparation).terms[index].knots
        for spline, own in zip(form.splines, knots, strict=True):
            at = listed(f"{knot:g}" for knot in own)
            yield Statement(
                f"A restricted cubic spline of {form.predictors[spline.predictor].column} had knots at {at}."
            )
        if pairs := dict.fromkeys(" with ".join(form.predictors[p].column for p in pair) for pair in form.products):
            yield Statement(f"The model had the interaction{'s' if len(pairs) > 1 else ''} of {listed(pairs)}.")
        if self.fitted[index] and not form.equation:
            forms = []
            if sum(item.level is None for item in form.predictors) > len(form.splines):
                how = "linearly" if account.is_linear else "as they are"
                forms.append(f"{'other ' if form.splines else ''}numbers entered {how}")
            if any(item.level and not item.missing for item in form.predictors):
                forms.append("each level had an indicator, against the first")
            named = "All were named in the study file before the fit"
            yield Statement(f"{'; '.join([named, *forms])}.", "9a 12b")

    def _fit(self, index: int) -> Iterator[Statement]:
        account, equation = self._accounts[index], self._settings.endpoints[index].form.equation
        published = f"a published equation{f' ({equation.source})' if equation and equation.source else ''}"
        if self._results.evaluation:
            text = f"Each site computed the predictions from the model's file (SHA-256 {self._study.start_from})."
            yield Statement(f"{text} The model was not updated.", "12f 12g")
        elif not self.fitted[index]:
            yield Statement(f"The predictions were computed from {published}, which was not updated.", "12f 12g")
        elif equation:
            text = (
                f"The linear predictor was computed from {published}, and recalibrated as the one term of a new model."
            )
            yield Statement(f"{text} {account.model}", "12b 12c 12f 12g")
        else:
            yield Statement(account.model, "12c")
        if self.fitted[index]:
            yield Statement("No correction for class imbalance was made.", "13")
            if self._page.has(f"{self._settings.endpoints[index].name}-ratios-{self._arm}"):
                how = "and that includes the noise" if self._model.noisy else "with Wald's interval"
                yield Statement(f"Any ratio that has an interval is from a regression without a penalty, {how}.")
        yield Statement(f"The model gives {account.output}. No threshold for a decision was chosen.", "15")

    def _scoring(self) -> Iterator[Statement]:
        settings, share = self._settings, self._study.held_out
        if self._results.comparison:
            yield Statement(f"{self._results.comparison} The main score's intervals are from the bootstrap.", "12a")
        elif not any(self.fitted):
            yield Statement("All patients were used for the validation.", "12a")
        else:
            held = f"Each site held out about {100 * share:.3g}% of its patients at random, and the others were"
            yield Statement(f"{held if share else 'All patients were'} used for training.", "12a")
            if "models" in self._page.tables:
                yield from self._who_scored()
        if any(self.fitted) and settings.final_fit and settings.findings:
            yield Statement(
                "The model that is reported was fitted again on all patients; the scores are the first fit's."
            )

    def _who_scored(self) -> Iterator[Statement]:
        held_out = "the held-out patients, and " if self._study.held_out else ""
        as_if_left_out = (
            f"{held_out}each training patient as if left out of the fit, by one Newton step (Pregibon 1981), which"
            " corrects for optimism"
        )
        by_whom: dict[str, list[str]] = {}
        for endpoint, account in zip(self._settings.endpoints, self._accounts, strict=True):
            whom = as_if_left_out if account.scores_training else "the held-out patients"
            if account.scores_training or self._study.held_out:
                by_whom.setdefault("all patients" if endpoint.is_fixed else whom, []).append(endpoint.name)
        for whom, names in by_whom.items():
            of = f" of {listed(names)}" if len(self._accounts) > 1 else ""
            yield Statement(f"The scores{of} are those of {whom}.")
        yield Statement(
            "Training and scoring shared their sites, their eligibility, the outcome and the predictors.", "16"
        )

    def _measures(self) -> Iterator[Statement]:
        rows = self._page.tables["models"].rows if "models" in self._page.tables else ()
        labels = dict.fromkeys(str(label) for _, _, label, *by_arm in rows if any(by_arm))
        explained = dict.fromkeys(
            sentence
            for account in self._accounts
            for pattern, sentence in account.estimators.items()
            if fnmatch.filter([*labels, *self._page.tables], pattern)
        )
        if not labels:
            yield from map(Statement, ["No score could be given.", *explained])
            return
        measures = [label[0].lower() + label[1:] if label.split()[0] not in _NAMES else label for label in labels]
        yield Statement(f"Performance is given as: {'; '.join(measures)}.", "12e")
        yield from map(Statement, explained)
        if self._page.has("*-decision-curve"):
            yield Statement("Decision curves give the net benefit, against treating all and treating none.")
        if not self._results.comparison:
            noise = (
                " They include the noise, and a figure that is lost in it is withheld." if self._settings.noisy else ""
            )
            yield Statement(f"Intervals are 95% confidence intervals.{noise}")

    def _sites(self) -> Iterator[Statement]:
        if self._page.has("left-out-sites*"):
            done, sites = self._model.left_out_scores.shape[1], len(self._model.centre_names)
            which = "each site" if done == sites else f"each of the first {done} sites"
            text = f"For internal-external validation, {which} in turn scored a model that was fitted at the others."
            if self._settings.open_splines or self._settings.impute:
                text += " Knots and imputations, which use no outcome, were those of all sites."
            yield Statement(text, "12d")
        if self._page.has("left-out-sites*-pooled") or self._page.has("sites-evaluated-pooled"):
            scales = "the logit scale for discrimination, and the log scale for observed over expected events"
            if self._settings.noisy:
                scales = (
                    f"their own scales with noise, and without it on {scales}"
                    if self._results.comparison
                    else "their own scales"
                )
            yield Statement(
                "The sites' scores were pooled by random-effects meta-analysis (Paule and Mandel's estimator, with"
                " Hartung and Knapp's interval, never narrower than that of a common effect), on"
                f" {scales}. Heterogeneity is given as tau, I-squared"
                " and, with three sites or more, a prediction interval.",
                "12d",
            )

    def _privacy(self) -> Iterator[Statement]:
        study = self._study
        if self._results.simulation:
            yield Statement("No result of a simulation is private: all patients were on one machine.")
            if "private" in self._results.scores:
                yield Statement(f"The private sums had the noise of a real study at epsilon {study.epsilon:g}.")
            return
        yield Statement("Only sums over patients left a site, under a plan that the site had approved.")
        if study.private:
            yield Statement(
                "Each site bounded each patient's part in a sum and added Gaussian noise, so that all it sent is"
                f" (epsilon, delta)-differentially private for adding or removing one patient, with epsilon"
                f" {study.epsilon:g} for the whole study and the site's own delta (by default 0.00001)."
            )
            if study.honest_sites > 1:
                yield Statement(
                    f"The sites shared that noise, so this holds while at least {study.honest_sites} are honest."
                )
        else:
            yield Statement(
                "No noise was added, so there is no formal guarantee of privacy. The report hides counts and scores of"
                " one to four patients, but gives any equation whole, and the model's file holds the exact sums."
            )
        if len(self._results.sites) > 1:
            masked = (
                "Provided that a site had confirmed the key of one other that was honest, pairwise masks let the"
                " coordinator read only the total of all sites"
            )
            if any(release.by_site for release in self._releases):
                yield Statement(f"{masked}, except for the sums that the plan asks for by site.")
            else:
                yield Statement(f"{masked}.")


_NAMES = ("AUC", "Brier", "C-index")


def described(name: str, column: Column) -> str:
    """A column's name, with what it means in brackets."""
    facts = [column.description, column.unit, ", ".join(column.levels)]
    if column.log:
        facts.append(f"the natural logarithm of {column.log}" + (f" plus {column.plus:g}" if column.plus else ""))
    elif column.difference:
        facts.append(" less ".join(column.difference))
    elif column.first_of:
        facts.append(f"the first known of {listed(column.first_of)}")
    elif column.present:
        facts.append(f"whether {column.present} has a value")
    elif column.group:
        cuts = f", cut at {listed(f'{cut:g}' for cut in column.cuts)}" if column.cuts else ""
        facts.append(f"from {column.group}{cuts}")
    return f"{name} ({'; '.join(filter(None, facts))})" if any(facts) else name


def _sentence(text: str) -> str:
    return f"{' '.join(text.split()).removesuffix('.')}."
