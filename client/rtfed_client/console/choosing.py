"""A cohort's settings as the fields of a form, and back.

Each field also sends what it first showed. Only one that differs from that is a choice, so a form that has been open
for a while undoes nobody's edit.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from rtfed.anatomy.names import BODY_NAMES, MAX_PRESCRIPTION_GY, STANDARD_NAMES
from rtfed.checking.choices import NOT_RECORDED, Choice, Key, Said
from rtfed.checking.column_uses import CellUse, ColumnUse
from rtfed.console.forms import FieldErrors, Form
from rtfed.errors import InputError
from rtfed.schema.cohort_settings import CohortSettings, ColumnSettings, CourseSettings
from rtfed.schema.columns import code_key

Options = Iterable[tuple[Said, str]]

_ORGANS = [(organ, organ) for organ in sorted(STANDARD_NAMES - {*BODY_NAMES}, key=str.casefold)]
_NO_ORGANS = [
    ("ignore", "Nothing: ignore it"),
    ("body", "The patient's outline"),
    ("target", "A target, with the plan's dose"),
]
_OF_A_COURSE: dict[str, tuple[str, Options]] = {
    "use": ("Of several plans, use", [("approved", "The only approved one"), ("sum", "The sum of the approved ones")]),
    "dose": (
        "A dose file holds",
        [("auto", "What the files show"), ("course", "The whole course"), ("fraction", "One fraction")],
    ),
    "dose_type": (
        "The dose to use",
        [
            ("auto", "Effective for protons and ions, else physical"),
            ("physical", "Physical"),
            ("effective", "Effective"),
        ],
    ),
}


@dataclass(frozen=True)
class Setting:
    id: str
    """Its key, as JSON in hexadecimal. The values are JSON. So a browser sends back any name unchanged."""
    label: str
    was: str
    options: Mapping[str, str]


def choices_in(form: Form) -> list[Choice]:
    choices = []
    for field, was in form.pairs():
        kind, _, key = field.partition(":")
        if kind not in ("was", "ticked"):
            continue
        try:
            if kind == "ticked":
                said = [json.loads(text) for text in form.texts(f"tick:{key}")] or None
            elif gy := form.number(f"gy:{key}", float, 1, MAX_PRESCRIPTION_GY):
                if form.text(f"set:{key}") not in ("", was, "null", '"target"', _json(gy)):
                    raise FieldErrors({f"gy:{key}": "Choose what it is, or type a dose, but not both."})
                said = json.loads(_json(gy))
            else:
                said = json.loads(form.text(f"set:{key}") or was)
            if _json(said) != was:
                choices.append(Choice(tuple(map(str, json.loads(bytes.fromhex(key)))), said))
        except (ValueError, TypeError, RecursionError):
            raise InputError("The form could not be read, and nothing was changed.") from None
    return choices


def _json(said: object) -> str:
    if isinstance(said, list | tuple):
        return json.dumps(sorted(said))
    return json.dumps(int(said) if isinstance(said, float) and said.is_integer() else said)


class Fields:
    """`form` is the one that was sent, if its choices are not saved yet."""

    def __init__(self, saved: CohortSettings, form: Form | None) -> None:
        self._saved, self._form = saved, form

    def _setting(self, key: Key, label: str, saved: Said, options: Options, kind: str = "was") -> Setting:
        field, labels = json.dumps(key).encode().hex(), dict[str, str]()
        for said, words in options:
            labels.setdefault(_json(said), words)
        was = (self._form.text(f"{kind}:{field}") if self._form else "") or _json(saved)
        if kind == "was":
            for value in filter(None, (was, self._form.text(f"set:{field}") if self._form else "")):
                labels.setdefault(value, _unlisted(key, value))
        return Setting(field, label, was, labels)

    def structure(self, name: str, suggested: Sequence[str], doses_gy: Sequence[float], patient: str = "") -> Setting:
        mapping = self._saved.structures
        own = mapping.model_copy(update={"names": {}} if patient else {"patients": {}})
        options: Options = [
            (None, "As for the whole cohort" if patient else "By the rules"),
            *((organ, f"{organ} (suggested)") for organ in suggested),
            *_NO_ORGANS,
            *((gy, f"A target of {gy:g} Gy") for gy in doses_gy),
            *_ORGANS,
        ]
        key = ("patients", patient, name) if patient else ("names", name)
        return self._setting(key, f"What {name} is", own.meaning(patient, name), options)

    def of_the_table(self) -> list[Setting]:
        table, unset = self._saved.table, (None, "Each cell's own")
        marks = [unset, (".", "A point: 1.5"), (",", "A comma: 1,5")]
        orders = [unset, ("day-first", "Day first: 31/12/2020"), ("month-first", "Month first: 12/31/2020")]
        return [
            self._setting(("table", "decimal"), "Decimal mark", table.decimal, marks),
            self._setting(("table", "date_order"), "Order of dates", table.date_order, orders),
        ]

    def header(self, use: ColumnUse, headers: Sequence[str]) -> Setting:
        said = self._saved.column(use.name)
        options: Options = [
            (None, "By its name"),
            *((one, one) for one in headers),
            (NOT_RECORDED, "Not recorded here"),
        ]
        saved = said.header or (NOT_RECORDED if said.absent else None)
        return self._setting(("columns", use.name, "header"), f"Header for {use.name}", saved, options)

    def unit(self, use: ColumnUse) -> Setting:
        options: Options = [(None, f"As stated, else {use.column.unit}"), *((unit, unit) for unit in use.units)]
        saved = self._saved.column(use.name).unit
        return self._setting(("columns", use.name, "unit"), f"Unit of {use.name} in the table", saved, options)

    def code(self, use: ColumnUse, cell: CellUse) -> Setting:
        options: Options = [
            (None, "By the rules"),
            *((one, one) for one in use.column.choices),
            (NOT_RECORDED, "Missing"),
        ]
        saved = _meaning(self._saved.column(use.name), cell.code)
        key = "columns", use.name, "codes", cell.code
        return self._setting(key, f"Meaning of {cell.code} in {use.name}", saved, options)

    def of_the_courses(self, patient: str = "") -> list[Setting]:
        """A patient's choice of plans is that of `plans`."""
        plans = self._saved.plans
        if not patient:
            return [
                self._setting(("plans", key), label, getattr(plans, key), options)
                for key, (label, options) in _OF_A_COURSE.items()
            ]
        own = plans.patients.get(patient, CourseSettings())
        return [
            self._setting(
                ("plans", "patients", patient, key),
                label,
                getattr(own, key) if key in own.model_fields_set else None,
                [(None, "As for the whole cohort"), *options],
            )
            for key, (label, options) in _OF_A_COURSE.items()
            if key != "use"
        ]

    def plans(self, patient: str, plans: Mapping[str, str]) -> Setting:
        """As boxes to tick."""
        use = self._saved.plans.patients.get(patient, CourseSettings()).use
        saved = use if isinstance(use, tuple) else None
        options = [*plans.items(), *((label, f'"{label}", as it was saved') for label in saved or ())]
        return self._setting(("plans", "patients", patient, "use"), "Plans that were given", saved, options, "ticked")

    def rule_for(self, patient: str) -> str:
        """What holds with no plan ticked. The file may give a patient a rule of their own."""
        own = self._saved.plans.patients.get(patient, CourseSettings())
        if "use" not in own.model_fields_set or isinstance(own.use, tuple):
            return "the rule under Plans decides"
        return "the approved plans are added up" if own.use == "sum" else "the only approved plan is used"

    @staticmethod
    def ticked(setting: Setting) -> list[str]:
        return list(map(json.dumps, json.loads(setting.was) or ()))


def _meaning(said: ColumnSettings, code: str) -> Said:
    meanings: dict[str, Said] = dict.fromkeys(map(code_key, said.missing), NOT_RECORDED)
    return (meanings | {code_key(one): meaning for one, meaning in said.codes.items()}).get(code_key(code))


def _unlisted(key: Key, value: str) -> str:
    """The label of what somebody has written into the file."""
    is_dose = key[0] in ("names", "patients") and value[:1].isdigit()
    return f"A target of {value} Gy" if is_dose else value.strip('"')
