"""The list of cohorts, and all that `add` settles."""

import json
from pathlib import Path

from starlette.responses import Response

from rtfed.console.forms import FieldErrors, beside
from rtfed.console.visit import Visit
from rtfed.readers.tables.layout import NoIdColumn
from rtfed_client.cohorts import SAME_IDS, check_name, check_path
from rtfed_client.console.cohort import about_cohort, forget_checks
from rtfed_client.console.pages import page, screen
from rtfed_client.console.work import Done, as_it_stands, change, look, looked_up, outcome, service, shown, value_of
from rtfed_client.service import SiteService

_ADDING, _SETTLING = "adding/", "settling/"
_MOST_PATIENTS = 1_000_000


def _cohorts(visit: Visit) -> Response:
    adding = outcome(visit, _ADDING)
    error = visit.error or (adding.error if adding else None)
    asks_for_ids = visit.form is not None and (isinstance(error, NoIdColumn) or "id_column" in visit.form)
    with look(visit) as now:
        cohorts, named = now.cohorts(), visit.query.text("name")
        wanted = {study.cohort for study in now.studies() if study.state == "pending"}
        id_columns = {}
        if asks_for_ids and not visit.errors:
            id_columns = _id_columns(now.tables(visit.sent.text("name"), visit.sent.path("path"), _settings(visit)))
        return page(
            visit,
            "cohorts",
            cohorts=cohorts,
            receivers={receiver.cohort: receiver for receiver in now.receivers()},
            wanted=sorted(wanted - {cohort.id for cohort in cohorts}),
            earlier=now.cohort(named) if any(cohort.id == named for cohort in cohorts) else None,
            adding=adding,
            id_columns=id_columns,
        )


def _settings(visit: Visit) -> Path | None:
    return visit.sent.path("settings") if visit.sent.text("settings") else None


def _id_columns(tables: dict[str, list[str]]) -> dict[str, str]:
    return {
        json.dumps([file, header]): f"{header} (in {file})" if len(tables) > 1 else header
        for file, headers in tables.items()
        for header in headers
    }


def _id_column(visit: Visit) -> tuple[str, str] | None:
    if not (chosen := visit.sent.text("id_column")):
        return None
    try:
        file, header = json.loads(chosen)
    except (ValueError, TypeError):
        raise FieldErrors({"id_column": "Choose one of the columns."}) from None
    return str(file), str(header)


def _add(visit: Visit) -> Response:
    with beside("name"):
        check_name(name := visit.sent.required("name"))
    with beside("path"):
        check_path(path := visit.sent.path("path"))
    cap, settings, id_column = visit.sent.number("cap", int, 1, _MOST_PATIENTS), _settings(visit), _id_column(visit)
    with look(visit) as now:
        earlier = next((cohort for cohort in now.cohorts() if cohort.id == name), None)
    if earlier:
        visit.confirm(
            f'Add the cohort "{name}" again?',
            f"It is {earlier.path} now, and will be {path}. How its table is read is settled anew.",
            f"Studies that are approved keep their patients. {SAME_IDS}",
            button="Add it again",
        )

    def add(site: SiteService) -> Done:
        addition = site.add_cohort(name, path, settings=settings, most_patients=cap, id_column=id_column)
        forget_checks(visit, name)
        return Done(" ".join(addition.in_words(name)), visit.url("cohorts", name), f'Go to the cohort "{name}"')

    return change(visit, _ADDING, f'Adding the cohort "{name}"', add, queued=False)


def _remove(visit: Visit) -> Response:
    name = visit.sent.text("cohort")
    with look(visit) as now:
        cohort = now.cohort(name)
    apart = (
        f"Its mapping and its choice of an ID column stay in {cohort.settings_folder}. If you add it again, give that"
        f" as the folder of its settings. {SAME_IDS}"
    )
    visit.confirm(
        f'Remove the cohort "{name}"?',
        f"rtfed forgets this name, its cap and how its table is read. The files at {cohort.path} stay.",
        "Studies that are approved go on, and the patients' budgets stay as they are.",
        *([apart] if cohort.settings_folder else []),
        button="Remove it",
    )
    service(visit).remove_cohort(name)
    forget_checks(visit, name)
    return visit.go(visit.url("cohorts"), f'Removed the cohort "{name}".')


def _ids(visit: Visit) -> Response:
    name = visit.parts["name"]
    settling = as_it_stands(visit, f"{_SETTLING}{name}/")
    with look(visit) as now:
        cohort, stamp, about = now.cohort(name), now.cohort_stamp(name), about_cohort(visit, now)
    tables = looked_up(
        visit,
        f"tables/{name}/",
        stamp,
        "Reading the table's headers",
        lambda now: now.tables(name, cohort.path, cohort.settings_folder),
    )
    settling = shown(visit, settling, beside=tables)
    settled = json.dumps([cohort.table.file, cohort.table.id_columns[0]]) if cohort.table else ""
    id_columns = _id_columns(value_of(tables) or {})
    return page(visit, "ids", **about, settling=settling, tables=tables, id_columns=id_columns, settled=settled)


def _settle(visit: Visit) -> Response:
    name = visit.parts["name"]
    if (id_column := _id_column(visit)) is None:
        raise FieldErrors({"id_column": "Choose one of the columns."})
    with look(visit) as now:
        cohort = now.cohort(name)
    visit.confirm(
        f'Know the patients by the column "{id_column[1]}" of {id_column[0]}?',
        f"{SAME_IDS} A patient under a new ID has a fresh budget, and is no longer excluded.",
        "So choose only a column whose IDs are those of every earlier study here, and stay the same in every export.",
        button="Use this column",
    )

    def settle(site: SiteService) -> Done:
        addition = site.add_cohort(name, cohort.path, settings=cohort.settings_folder, id_column=id_column)
        forget_checks(visit, name)
        return Done(" ".join(addition.in_words(name)), visit.url("cohorts", name), "See who is usable")

    return change(visit, f"{_SETTLING}{name}/", "Settling how the table is read", settle, queued=False)


SCREENS = (
    screen("/cohorts", _cohorts, add=_add, remove=_remove),
    screen("/cohorts/{name}/ids", _ids, settle=_settle),
)
