"""The items of TRIPOD+AI (Collins et al., BMJ 2024;385:e078378), in our own short words, and which a page answers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rtfed.report.files import Cell
from rtfed.report.page import Table
from rtfed.tabular.contents import Contents
from rtfed.tabular.settings import EndpointSettings

ANSWERED, IN_PART, LEFT, NOT_APPLICABLE = "answered", "answered in part", "left to the authors", "does not apply"
DEVELOPMENT, EVALUATION, UPDATING = "development", "evaluation", "updating"


class Item(NamedTuple):
    number: str
    asks: str
    rest: str = ""
    """What no report can know, so that the item is at best answered in part."""
    only: str = ""
    """The kind of study that it is for."""


ITEMS = (
    Item("1", "A title that names the kind of study, the patients and the outcome"),
    Item("2", "An abstract"),
    Item("3a", "The clinical context, and existing models"),
    Item("3b", "Who the model is for, and its place in their care"),
    Item("3c", "Known inequalities in health"),
    Item("4", "The aim: development, validation or both"),
    Item("5a", "Where the data come from, and whom they represent"),
    Item("5b", "The dates of accrual and of follow-up"),
    Item("6a", "The setting and the centres", "Where they are, and their kind of care"),
    Item("6b", "Eligibility", "How each site chose its cohort"),
    Item("6c", "The treatments given"),
    Item("7", "How the data were prepared and checked", "What the sites did before that"),
    Item("8a", "The outcome and its time", "How and when it was assessed, and why it was chosen"),
    Item("8b", "Who judged the outcome"),
    Item("8c", "Blinding of the outcome"),
    Item("9a", "How the predictors were chosen", "Why these", DEVELOPMENT),
    Item("9b", "What each predictor is", "How and when they were measured"),
    Item("9c", "Who judged the predictors"),
    Item("10", "Why the study is large enough"),
    Item("11", "How missing values were handled"),
    Item("12a", "Which patients trained the model, and which scored it", only=DEVELOPMENT),
    Item("12b", "The form and the scaling of the predictors", only=DEVELOPMENT),
    Item("12c", "The kind of model, its fit and its internal validation", "Why this kind", DEVELOPMENT),
    Item("12d", "How differences between centres were measured"),
    Item("12e", "The measures of performance"),
    Item("12f", "How the model was updated", only=EVALUATION),
    Item("12g", "How the predictions were computed", only=EVALUATION),
    Item("13", "Any correction for class imbalance"),
    Item("14", "What was done about fairness"),
    Item("15", "What the model gives, and any threshold", only=DEVELOPMENT),
    Item("16", "How the development and the evaluation data differ"),
    Item("17", "Ethical approval and consent", "The committee's name, and the consent or its waiver"),
    Item("18a", "Funding"),
    Item("18b", "Conflicts of interest"),
    Item("18c", "The protocol"),
    Item("18d", "Registration"),
    Item("18e", "Whether the data can be had"),
    Item("18f", "Whether the code can be had", "Where the study file is published"),
    Item("19", "The involvement of patients and the public"),
    Item("20a", "The flow of patients, with their events and follow-up"),
    Item("20b", "The patients' characteristics and missing values", "Dates, treatments and demographic groups"),
    Item("20c", "The evaluation's patients beside the development's", only=EVALUATION),
    Item("21", "The patients and events in each analysis"),
    Item("22", "The full model", only=DEVELOPMENT),
    Item("23a", "Performance, with intervals", "Any subgroups that matter"),
    Item("23b", "How performance differs between centres"),
    Item("24", "The updated model and its performance", only=UPDATING),
    Item("25", "Interpretation"),
    Item("26", "Limitations"),
    Item("27a", "What a user should do about poor or missing inputs", only=DEVELOPMENT),
    Item("27b", "What a user must do and know", only=DEVELOPMENT),
    Item("27c", "The next steps"),
)


def checklist(
    stated: Mapping[str, Sequence[str]], page: Contents, settings: EndpointSettings, kinds: frozenset[str]
) -> Table:
    """`stated` gives, by item, the topics of the methods that speak to it. `kinds` are the study's."""
    rows: list[list[Cell]] = []
    shown_by = _shown_by(settings, page)
    for item in ITEMS:
        needs = shown_by.get(item.number, {})
        where = [*(f"Methods: {topic}" for topic in stated.get(item.number, ())), *page.where([*needs])]
        lacking = dict.fromkeys(what for pattern, what in needs.items() if what and not page.has(pattern))
        if item.only and item.only not in kinds:
            rows.append([item.number, item.asks, NOT_APPLICABLE, "", ""])
        elif not where:
            rows.append([item.number, item.asks, LEFT, "", ""])
        else:
            rest = "; ".join(filter(None, (item.rest, *lacking)))
            rows.append([item.number, item.asks, IN_PART if rest else ANSWERED, "; ".join(where), rest])
    return Table("tripod-ai", ["Item", "It asks for", "Status", "Where", "Still to add"], rows)


def _shown_by(settings: EndpointSettings, page: Contents) -> dict[str, dict[str, str]]:
    """By item, the tables and figures that answer it, each with what is lacking without it. Some only add to it."""
    equations: dict[str, str] = {}
    updated, follow_up = {"models": "Its performance"}, {}
    for index, endpoint in enumerate(settings.endpoints):
        start, lacking = f"{endpoint.name}-" if index else "", f"The file of {endpoint.name}, which has no equation"
        own = {f"{start}coefficients": lacking} | {f"{start}{name}": "" for name in ("terms", "imputation")}
        if endpoint.time:
            own |= {f"{start}baseline-*": lacking, f"{start}competing-coefficients": ""}
            follow_up[f"{endpoint.name}-follow-up"] = "The follow-up"
        equations |= {parameters: ""} if page.has(parameters := f"{endpoint.name}-lkb-*") else own
        updated |= own if endpoint.form.equation else {}
    curves = dict.fromkeys(("arms", "*-calibration", "*-roc-and-calibration", "*-decision-curve"), "")
    return {
        "11": {"missing-values": ""},
        "16": {"development-and-validation": ""},
        "20a": {"flow": "The flow", **follow_up},
        "20b": {"patients": "Their characteristics", "missing-values": "", "patients-by-outcome": "", "centres": ""},
        "20c": {"development-and-validation": "Their characteristics", "*-cohorts": ""},
        "21": {"flow": ""},
        "22": equations,
        "23a": {"models": "The scores", **curves},
        "23b": dict.fromkeys(("*left-out-sites*", "*sites-evaluated*", "scores-by-centre"), ""),
        "24": updated,
    }
