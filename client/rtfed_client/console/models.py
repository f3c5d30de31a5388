"""The models that are signed off for use at this site."""

from pathlib import Path

from starlette.responses import Response

from rtfed.console.forms import FieldErrors
from rtfed.console.paging import paged
from rtfed.console.visit import Visit
from rtfed_client.console.pages import page, screen
from rtfed_client.console.work import Done, change, look, outcome, service
from rtfed_client.service import SiteService

_SIGNING = "signing/"


def _models(visit: Visit) -> Response:
    signing = outcome(visit, _SIGNING)
    with look(visit) as now:
        entries = now.sign_offs()
    return page(
        visit,
        "models",
        entries=paged(entries, visit.query, lambda entry: f"{entry.id} {entry.task} {entry.by} {entry.sha256}"),
        standing={entry.id: entry.id for entry in entries if not entry.withdrawal},
        signing=signing,
    )


def sign_off(visit: Visit, key: str, model: Path, which: str) -> Response:
    """From the form of the macro `sign_off_fields`."""
    name, by, note = visit.sent.required("name"), visit.sent.required("by"), visit.sent.text("note")
    with look(visit) as now:
        is_taken = any(entry.id == name and not entry.withdrawal for entry in now.sign_offs())
    consequences = [f"{by} answers for its use at this site. The sign-off can be withdrawn, but stays on record."]
    if is_taken and "replace" not in visit.sent:
        raise FieldErrors({"name": "A model is signed off under this name. Choose another, or tick the box below."})
    if is_taken:
        consequences.append("The model that has this name now is withdrawn. A running receiver takes up the new one.")
    visit.confirm(f'Sign off {which} as "{name}"?', *consequences, button="Sign it off")

    def sign(site: SiteService) -> Done:
        entry = site.sign_off(name, model, by=by, note=note, replace=is_taken)
        return Done(f"{entry.in_words} {entry.evidence}", visit.url("models"), "See the models")

    return change(visit, key, "Signing the model off", sign, queued=False)


def _sign_off_file(visit: Visit) -> Response:
    if not (model := visit.sent.path("file")).is_file():
        raise FieldErrors({"file": f"{model} is not a file."})
    return sign_off(visit, _SIGNING, model, model.name)


def _withdraw(visit: Visit) -> Response:
    name, by = visit.sent.required("model"), visit.sent.required("withdrawn_by")
    visit.confirm(
        f'Withdraw the sign-off of "{name}"?',
        "No advice is given under this name from then on, by a running receiver either. That stays on record.",
        button="Withdraw it",
    )
    service(visit).withdraw(name, by=by, note=visit.sent.text("why"))
    return visit.go(visit.url("models"), f'Withdrew the sign-off of "{name}".')


SCREENS = (screen("/models", _models, sign_off=_sign_off_file, withdraw=_withdraw),)
