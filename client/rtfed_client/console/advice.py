"""Advice for one patient, from a model that is signed off or from a model's file."""

from starlette.responses import Response

from rtfed.console.downloads import file_from, files_in, zipped
from rtfed.console.forms import FieldErrors, beside
from rtfed.console.paging import paged
from rtfed.console.visit import Visit
from rtfed.exporters.request import TradeOff, formats_named
from rtfed.planning.protocol import load_protocol, shipped_protocols
from rtfed_client.advising import Asked
from rtfed_client.cohorts import check_path
from rtfed_client.console.pages import page, screen
from rtfed_client.console.work import Done, change, look, outcome, service
from rtfed_client.kept_advice import KEPT_DAYS, KeptAdvice
from rtfed_client.prescriptions import prescriptions_gy
from rtfed_client.service import SiteService

_ADVISING = "advising/"


def _advice(visit: Visit) -> Response:
    advising = outcome(visit, _ADVISING)
    with look(visit) as now:
        return page(
            visit,
            "advice",
            models={entry.id: f"{entry.id} ({entry.task})" for entry in now.sign_offs() if not entry.withdrawal},
            cohorts={cohort.id: cohort.id for cohort in now.cohorts()},
            protocols=shipped_protocols(),
            kept=paged(now.all_advice(), visit.query, lambda one: f"{one.about.patient} {one.about.model}"),
            days=KEPT_DAYS,
            advising=advising,
        )


def _asked(visit: Visit) -> Asked:
    form = visit.sent
    with beside("targets"):
        targets_gy = prescriptions_gy([line for line in form.text("targets").splitlines() if line.strip()])
    with beside("protocol"):
        if protocol := form.text("protocol"):
            load_protocol(protocol := protocol if protocol in shipped_protocols() else str(form.path("protocol")))
    with beside("trade_off"):
        trade_off = TradeOff.named(text) if (text := form.text("trade_off")) else None
    formats = formats_named(form.texts("export"))
    return Asked(targets_gy, form.text("cohort") or None, formats, protocol or None, trade_off)


def _advise(visit: Visit) -> Response:
    form = visit.sent
    if not (model := str(form.path("file")) if form.text("file") else form.text("model")):
        raise FieldErrors({"file": "No model is signed off yet. Sign one off, or give a model's file."})
    asked, patient, path = _asked(visit), form.text("patient"), None
    if form.text("path") or not asked.cohort:
        with beside("path"):
            check_path(path := form.path("path"))
    else:
        form.required("patient")

    def advise(site: SiteService) -> Done:
        kept = site.advise(model, path, patient, asked)
        return Done("The advice is ready.", visit.url("advice", kept.id), "Open the advice")

    return change(visit, _ADVISING, "Working out the advice", advise)


def _kept(visit: Visit) -> KeptAdvice:
    with look(visit) as now:
        return now.advice(visit.parts["id"])


def _one(visit: Visit) -> Response:
    kept = _kept(visit)
    with look(visit) as now:
        withdrawal = now.withdrawal_since(kept)
    return page(visit, "one_advice", kept=kept, files=files_in(kept.folder), withdrawal=withdrawal, days=KEPT_DAYS)


def _delete(visit: Visit) -> Response:
    kept = _kept(visit)
    visit.confirm(f"Delete this advice for {kept.about.patient}?", "What you have saved stays.", button="Delete it")
    service(visit).delete_advice(kept.id)
    return visit.go(visit.url("advice"), "Deleted the advice.")


SCREENS = (
    screen("/advice", _advice, advise=_advise),
    screen("/advice/{id}", _one, delete=_delete),
    screen("/advice/{id}/all", lambda visit: zipped((kept := _kept(visit)).folder, f"advice-{kept.about.patient}")),
    screen("/advice/{id}/file", lambda visit: file_from(_kept(visit).folder, visit.query.text("file"))),
)
