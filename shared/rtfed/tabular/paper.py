"""The end of a study's page: its methods, and the checklist of TRIPOD+AI."""

from collections.abc import Sequence
from typing import Any

from rtfed.federation.task import Results
from rtfed.privacy.release import Release
from rtfed.report.page import Block, Heading, Methods, Text
from rtfed.tabular import tripod
from rtfed.tabular.accounts import Account
from rtfed.tabular.contents import Contents
from rtfed.tabular.methods_text import Writer
from rtfed.tabular.models import Model


def paper_blocks(
    results: Results[Any, Any, Model],
    page: Sequence[Block],
    accounts: Sequence[Account],
    releases: Sequence[Release[Any]],
) -> list[Block]:
    """`page` is all that comes before. `accounts` has one for each model, and `releases` is the study's plan."""
    contents, (_, _, settings) = Contents(page), results.shown()
    writer = Writer(results, accounts, releases, contents)
    paragraphs = writer.paragraphs()
    stated: dict[str, list[str]] = {}
    for topic, statements in paragraphs.items():
        for item in dict.fromkeys(item for statement in statements for item in statement.items.split()):
            stated.setdefault(item, []).append(topic)
    published = [bool(endpoint.form.equation) for endpoint in settings.endpoints]
    kinds = {
        tripod.DEVELOPMENT: any(writer.fitted),
        tripod.EVALUATION: results.evaluation or any(published),
        tripod.UPDATING: any(map(min, writer.fitted, published)),
    }
    text = "\n\n".join(f"{topic}. {' '.join(s.text for s in statements)}" for topic, statements in paragraphs.items())
    return [
        Heading("Methods, for a paper"),
        Methods(text),
        Heading("TRIPOD+AI"),
        Text(
            "Journals ask for this checklist with a prediction model (Collins et al., BMJ 2024;385:e078378). The items"
            " are shortened here, so read the original too. One is answered only if this report holds the answer."
        ),
        tripod.checklist(stated, contents, settings, frozenset(kind for kind, applies in kinds.items() if applies)),
    ]
