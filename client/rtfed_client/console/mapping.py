"""Mapping a cohort's structure names, columns and plans by choosing. Each choice is tried before it is saved."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from starlette.responses import Response

from rtfed.checking.choices import ReadOnly
from rtfed.checking.column_uses import headers_of
from rtfed.checking.page import to_settle
from rtfed.console.paging import paged
from rtfed.console.visit import Handler, Screen, Visit
from rtfed.errors import InputError
from rtfed.schema.cohort_settings import CohortSettings, name_key
from rtfed_client.checks import Checked
from rtfed_client.console.choosing import Fields, choices_in
from rtfed_client.console.cohort import about_cohort, check, check_anew, latest_check
from rtfed_client.console.pages import page, screen
from rtfed_client.console.work import as_it_stands, look, service, start, value_of
from rtfed_client.looking import Look

_Values = Callable[[Visit, Checked, CohortSettings], dict[str, Any]]
"""What one page adds, from the latest check and the settings as they are chosen."""


def _names(visit: Visit, checked: Checked, chosen: CohortSettings) -> dict[str, Any]:
    return {"names": paged(checked.names(chosen), visit.query, lambda use: f"{use.name} {use.taken_as}")}


def _columns(visit: Visit, checked: Checked, chosen: CohortSettings) -> dict[str, Any]:
    columns = paged(checked.columns, visit.query, str)
    if checked.table is None:
        return {"columns": columns, "uses": []}
    uses = [checked.column(name, chosen) for name in columns.rows]
    return {"columns": columns, "uses": uses, "headers": headers_of(checked.table)}


def _plans(visit: Visit, checked: Checked, chosen: CohortSettings) -> dict[str, Any]:
    verdicts = checked.findings.verdicts if checked.findings else []
    several = [one for one in verdicts if one.id in checked.with_several_plans or one.id in chosen.plans.patients]
    return {"patients": paged(sorted(several, key=lambda one: not one.reason), visit.query, lambda one: one.id)}


def _patient(visit: Visit, checked: Checked, chosen: CohortSettings) -> dict[str, Any]:
    patient_id = "".join(visit.query.texts("id")[-1:])
    return {"patient": checked.patient(patient_id, chosen)}


def _trial_key(visit: Visit, now: Look) -> str:
    name = visit.parts["name"]
    return f"trial/{name}/{now.cohort_stamp(name)}/{visit.here()}/"


def _shown(template: str, values: _Values) -> Handler:
    def show(visit: Visit) -> Response:
        name = visit.parts["name"]
        with look(visit) as now:
            about = about_cohort(visit, now)
            if (checked := about["checked"]) is None:
                return page(visit, "unchecked", **about)
            trial = as_it_stands(visit, _trial_key(visit, now))
            if visit.form and visit.form.text("do") not in ("attempt", "save"):
                visit.form = None
            if visit.form is None and trial and trial.result:  # The choices survive a reload.
                visit.form = trial.result.form
            saved = chosen = now.settings(name)
            choices = []
            with suppress(InputError):  # The field or the trial says what is wrong.
                choices = choices_in(visit.form) if visit.form else []
                chosen = now.settings(name, choices)
        tried = value_of(trial)
        named = {name_key(choice.key[-1]) for choice in choices if choice.key[0] in ("names", "patients")}
        return page(
            visit,
            template,
            **about,
            **values(visit, checked, chosen),
            fields=Fields(saved, visit.form),
            to_settle=to_settle,
            choices=choices,
            trial=trial if choices else None,
            renamed=[use for use in tried.names if name_key(use.name) in named] if tried else [],
        )

    return show


def _required_check(visit: Visit, now: Look) -> Checked:
    if (checked := latest_check(visit, now)) is None:
        raise InputError("The check no longer holds, so nothing was changed. Check the cohort again.")
    return checked


def _trying(show: Handler) -> Handler:
    def attempt(visit: Visit) -> Response:
        visit.jobs.forget(f"trial/{visit.parts['name']}/")
        with look(visit) as now:
            checked, key = _required_check(visit, now), _trial_key(visit, now)
        if choices := choices_in(visit.sent):
            start(visit, key, "Trying your choices", lambda site: site.try_choices(checked, choices), queued=False)
        return show(visit)

    return attempt


def _save(visit: Visit) -> Response:
    name, site = visit.parts["name"], service(visit)
    with look(visit) as now:
        checked = _required_check(visit, now)
    if not (choices := choices_in(visit.sent)):
        raise InputError("Nothing is chosen that differs from what is saved.")
    try:
        site.save_choices(name, choices)
    except ReadOnly as refusal:
        visit.confirm(
            "Keep this cohort's settings in the site's home?",
            f"{refusal} rtfed can copy cohort.toml and structures.toml into the home, and save your choices there.",
            "From then on this site reads those copies for this cohort, and no longer the files beside the export.",
            button="Keep them in the home",
        )
        site.save_choices(name, choices, may_move=True)
    check_anew(visit, checked.purpose, checked)
    return visit.go(visit.here(), "Saved. Your choices hold for every study that you approve from now on.")


def _undo(visit: Visit) -> Response:
    visit.jobs.forget(f"trial/{visit.parts['name']}/")
    return visit.go(visit.here())


def _screen(part: str, values: _Values) -> Screen:
    show = _shown(part, values)
    return screen(f"/cohorts/{{name}}/{part}", show, attempt=_trying(show), save=_save, undo=_undo, check=check)


SCREENS = (
    _screen("names", _names),
    _screen("columns", _columns),
    _screen("plans", _plans),
    _screen("patient", _patient),
)
