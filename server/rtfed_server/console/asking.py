"""How a screen reaches the service, and puts its messages in the console's words."""

import re
from functools import partial

from starlette.responses import Response

from rtfed.console.rewording import Rewording
from rtfed.console.visit import Handler, Screen, Visit
from rtfed.events import TERMINAL, Sink
from rtfed_server.presence import promptly
from rtfed_server.service import CoordinatorService

_INSTEAD = {
    r"See: rtfed study status( --json)?": "See Studies.",
    r"See: rtfed server sites": "See Sites.",
    r"Invite one with: rtfed server invite .*": "Invite one under Sites.",
    r"first: rtfed server revoke \S+": "revoke it first.",
    r"end the study with: rtfed study stop \w+": "stop the study.",
    r"If it had trained, get its model with: .*": "If it had trained, it can still be asked for its results.",
    r"Each site's admin approves it with: .*": "Each site's admin is asked to approve it.",
    r"The results are in .*, even if this command ends\.": "The server hands the results to the sites.",
    r"`rtfed study check STUDY --patients` shows": "A new study's forecast shows",
    r"set stop_if_hopeless = false in the study file": "choose not to stop a hopeless study",
    r"The study has start_from\. Give that model file with --model\.": "The model that the study names is missing.",
    r"--patients is": "This is",
    r"--patients gives": "These are",
    r"--best is (\S+); expected an?": r"\1 cannot be; expected a best",
    r' \(privacy = "\w+"( and honest_sites = \S+)?\)': "",
    r'^privacy = "none" needs': "Exact sums need",
    r"^(\[settings\]|The study): ": "",
    r"a number, and nothing else, has a range = .*": "A number needs a range, as 0 to 100. No other type has one.",
    r"a category, and nothing else, has levels": "A category needs levels. No other type has them",
    r"outcome = true": "Outcome set to yes",
    r'type = "yes-no"': 'the type "yes or no"',
    r'if_missing = "keep"': '"keep" under If missing',
    r"under \[table(\.columns)?\]": "under Columns",
    r"give it plus = 1": 'give it 1 as "Added before the logarithm", under More',
    r"--evaluate-only needs --model, and takes its columns from there": "A validation needs a model, and no table",
    r"--evaluate-only takes": "A validation takes",
    r"evaluate a model: --evaluate-only": "validate a model.",
    r"--outcome names a column of the table that --from gives": "Choose the table again",
    r"a protocol: --protocol FILE": "a protocol.",
    r"Give its file with --region": "Choose that region's file",
    r"if that is wrong, give --outcome COLUMN": "check that it is right",
    r"Name it with (a second --outcome|--outcome COLUMN)": "Choose it",
    r'Say so with --outcome ".*=VALUE"': "Choose that column, and give the value",
    r"say so with --outcome .*": 'give it as the competing event. If none does, write "none" there.',
    r"Say so, as in --outcome .*": "Choose that column, and its unit.",
    r'--outcome "?(.*?)"?: after "=" expected': r"For \1, expected",
    r'--outcome .*: after "/" expected': "For a competing event, expected",
    r"--outcome ": "",
}
in_console_words = Rewording(_INSTEAD)


def coordinator(visit: Visit, sink: Sink = TERMINAL) -> CoordinatorService:
    return CoordinatorService(visit.home, sink, promptly)


def sentence(fault: str) -> str:
    """A fault as it stands beside its field. A first word that is a key keeps its spelling."""
    text = in_console_words(fault)
    return (
        text[:1].upper() + text[1:]
        if re.match(r"(it|a|an|the|this|two|too|expected|use|only|something|unknown) ", text)
        else text
    )


def for_the_console(screen: Screen) -> Screen:
    actions = {name: partial(_handled, action) for name, action in screen.actions.items()}
    return Screen(screen.path, partial(_handled, screen.show), actions)


def _handled(handler: Handler, visit: Visit) -> Response:
    if not coordinator(visit).is_set_up():
        return visit.page("not_set_up")
    with in_console_words.errors():
        return handler(visit)
