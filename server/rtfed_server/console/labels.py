"""The words beside a draft's fields. A task's settings get their hints from their docstrings."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from urllib.parse import unquote

from rtfed.schema.study import Study
from rtfed_server.console.key_words import KEY_WORDS
from rtfed_server.outlook import left_blank
from rtfed_server.study_form import COLUMNS, NONE, Entry, Group, name_of

_OF_THE_STUDY = {
    "title": ("Title", ""),
    "purpose": ("Purpose", ""),
    "responsible": ("Responsible person", "Their name, institution and how to reach them."),
    "ethics_reference": ("Ethics reference", ""),
    "recipients": ("Recipients", "Who will get the model and the results."),
    "cohort": ("Cohort", "The name under which each site has added its patients. If empty, the task's name."),
    "sites": ("Sites", ""),
    "privacy": ("Privacy", ""),
    "epsilon": ("Epsilon", "For the whole study. Smaller is more private and less accurate. Exact sums have none."),
    "honest_sites": ("Noise sharing", "Less noise, if every site allows it and has pinned the others' keys."),
    "held_out": ("Share held out", "Of each site's patients, for scoring: 0.2 is one in five."),
    "stop_if_hopeless": ("Stop a hopeless study", "It then ends if its first noisy count finds far too few patients."),
    "start_is_public": ("The starting model saw only generated or public patients", "This is your word to the sites."),
    "settings": ("The task's settings", ""),
    "patients": ("Patients at each site", ""),
    "events": ("Percent with the event", ""),
    "best": ("Best possible score", ""),
    "column": ("Name of a new column", ""),
    "unwanted": ("Columns", ""),
    "model": ("Model file", ""),
    "": ("The study", ""),
}
_OF_A_COLUMN = {
    "type": ("Type", ""),
    "unit": ("Unit", ""),
    "range": ("Range", ""),
    "levels": ("Levels, one a line", ""),
    "if_missing": ("If missing", ""),
    "outcome": ("Outcome", ""),
    "optional": ("Optional", "A site's table need not have this column."),
    "headers": ("Other headings", "A site's table may use these beside the column's own name."),
    "missing": ("Words for a missing value", "Beside the usual ones."),
    "if_invalid": ("If unreadable or out of range", "Whether the patient is left out, or the value counts as missing."),
    "log": ("Logarithm of", "Another column, of which this one is the natural logarithm."),
    "other": ("Level for other text", "For any text that is no level, code or missing value."),
    "codes": ("Codes", "From what the tables say to what it means here."),
    "fill": ("Stand-in for a missing value", ""),
    "difference": ("Difference of two columns", "The first minus the second: two dates, or two numbers."),
    "first_of": ("First known of these columns", "The first that is not missing."),
    "present": ("Whether this column has a value", "Yes if it has one, as with the date of an event."),
    "group": ("Grouped from the column", "A category whose levels are merged, or a number that is cut into levels."),
    "groups": ("Merged levels", "Each new level, and the old ones that it takes."),
    "cuts": ("Cut points", "Each is the least value of the next level."),
    "plus": ("Added before the logarithm", "1 gives log(x + 1), which keeps a zero."),
}
_ITEMS = {"eligible": "Rule", "curves": "Set of curves", "learners": "Learner"}
_UNITS = {"gy": "Gy", "mm": "mm", "cc": "cc", "degrees": "degrees"}
_CHOICES = {
    "privacy": {"private": "Differential privacy: the sites add noise", "none": "Exact sums: no noise, no guarantee"},
    "if_missing": {"leave-out": "leave out", "keep": "keep"},
    "type": {"yes-no": "yes or no"},
}
_HOW_TO_TYPE = {
    "texts": "One a line.",
    "numbers": "Numbers, with a space between them.",
    "rows": "One list a line, with commas inside it.",
    "pairs": "One a line, as: name = value.",
}
_NAME_A_COLUMN = ("event", "time", "endpoint", "label", "by", "column", "rows_by", "log", "present", "group")
IN_A_ROW = ("type", "unit", "range", "levels", "if_missing", "outcome")
"""Those of a column's keys that are always shown."""


def label(part: Entry | Group) -> str:
    key = part.place[-1]
    if isinstance(key, int):
        return f"{one_of(str(part.place[-2]))} {key + 1}"
    if part.place[:-1] == COLUMNS:
        return key
    return (_known(part) or (_humane(key), ""))[0]


def one_of(key: str) -> str:
    """An item of the list with this key."""
    return _ITEMS.get(key) or _humane(key).removesuffix("s")


def of_name(name: str) -> str:
    """For a list of faults: where the field or the group of this name is."""
    if name in _OF_THE_STUDY:
        return _OF_THE_STUDY[name][0]
    keys = name.split(".")
    if name.startswith(f"{name_of(COLUMNS)}."):
        return ", ".join([f"Column {unquote(keys[2])}", *(_of_a_column(key).lower() for key in keys[3:])])
    words: list[str] = []
    for before, key in pairwise(keys):
        if key.isdecimal():
            words[-1] = f"{one_of(before)} {int(key) + 1}"
        else:
            words.append(_humane(key))
    return ", ".join(words) or _humane(name)


def hint(part: Entry | Group) -> str:
    shape = part.shape
    if known := _known(part):
        words = [known[1]]
    else:
        words = [" ".join(shape.given.get("description", "").replace("`", "").split())]
    if isinstance(part, Entry) and len(part.place) > 1:
        if not part.is_editable:
            return f"{words[0]} It stays as it is, unless you edit the file's text.".strip()
        words.append('A range, such as "1 to 30".' if shape.is_range else _HOW_TO_TYPE.get(shape.kind, ""))
        if default := shape.shown(part.default, "; "):
            words.append(f"Default: {default}.")
        if part.takes_none:
            words.append(f'For an empty list, write "{NONE}".')
        if not known and part.place[-1] in KEY_WORDS:
            words.append(f"The manual calls it {part.place[-1]}.")
    return " ".join(filter(None, words))


def options(entry: Entry, sites: int) -> Mapping[str, str]:
    """Empty unless the entry is chosen from a list. What the file has is always among them."""
    key = str(entry.place[-1])
    if entry.place == ("honest_sites",):
        found = {"1": "None: each site adds all its own noise", "majority": "Shared: most sites must be honest"}
        found |= {str(count): f"Shared: {count} sites must be honest" for count in range(2, sites + 1)}
    elif not (found := {choice: _CHOICES.get(key, {}).get(choice, choice) for choice in entry.shape.choices}):
        return {}
    elif is_in_a_row(entry) and (default := entry.shape.shown(entry.default)) and entry.text != default:
        found = {"" if choice == default else choice: words for choice, words in found.items()}
    elif len(entry.place) > 1 and not is_in_a_row(entry):
        found = {"": "(default)"} | found
    return found if entry.text in found else found | {entry.text: entry.text}


def is_in_a_row(entry: Entry) -> bool:
    return entry.place[:-2] == COLUMNS and entry.place[-1] in IN_A_ROW


def names_a_column(entry: Entry) -> bool:
    return entry.place[-1] in _NAME_A_COLUMN


def cost(study: Study) -> str:
    if not study.private:
        return "The sites add no noise, so their patients have no privacy guarantee from then on."
    shared = f" That holds while at least {study.honest_sites} sites are honest." if study.honest_sites > 1 else ""
    return f"It costs each patient epsilon {study.epsilon:g}, from their lifetime budget.{shared}"


def warnings(study: Study) -> Iterator[str]:
    if study.start_from:
        yield "Every site receives the model file."
    if blank := left_blank(study):
        yield f"The sites' admins will look for these, which are empty: {', '.join(map(of_name, blank)).lower()}."


def _known(part: Entry | Group) -> tuple[str, str] | None:
    key = str(part.place[-1])
    if len(part.place) == 1:
        return _OF_THE_STUDY.get(key)
    return _OF_A_COLUMN.get(key) if part.place[:-2] == COLUMNS else None


def _of_a_column(key: str) -> str:
    return _OF_A_COLUMN[key][0].partition(",")[0] if key in _OF_A_COLUMN else _humane(key)


def _humane(key: str) -> str:
    words = key.split("_")
    if len(words) > 1 and words[-1] in _UNITS:
        words[-1] = f"({_UNITS[words[-1]]})"
    text = KEY_WORDS.get(key) or " ".join(words)
    return text[:1].upper() + text[1:]
