"""A study in plain language, for the admin who approves it and the data protection officer who signs it."""

import math
import textwrap
from collections.abc import Iterator, Sequence

from rtfed.errors import InputError
from rtfed.privacy.accounting import renyi_budget
from rtfed.privacy.budget import PrivacyBudget
from rtfed.privacy.release import LEFT_OUT, Aside, Part
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Notice, Page, Table, Text
from rtfed.report.privacy import budget_table, epsilon_in_words
from rtfed.report.region import region_blocks
from rtfed.schema.columns import Column
from rtfed.schema.stored import read_stored
from rtfed.schema.study import Study
from rtfed.studies.registry import budget_of, load_task, refuse_demo_settings, settings_of
from rtfed.terminal import printable
from rtfed.wire.keys import fingerprint
from rtfed_client.cohorts import added_cohorts
from rtfed_client.home import SiteHome
from rtfed_client.ledger import RENYI_ORDER
from rtfed_client.offers import Offered, find_offered, unpinned_peers
from rtfed_client.policy import Policy
from rtfed_client.timetable import Timetable, check_needs, duration, least_needs, size

_UNSTATED = "Not stated."
_COUNTED = (
    "Patients of the table who are not eligible, or whose values or files cannot be used, are counted by that reason,"
    " unless they are excluded. Nothing else of them leaves."
)
_STABLE_IDS = (
    "The budget is kept by patient ID. Approving confirms that each patient has one ID, which stays the same in every"
    " export and cohort at this site. Row numbers, and pseudonyms drawn anew for each export, do not qualify."
)


def review_of_file(study: Study, policy: Policy) -> Page:
    refuse_demo_settings(study)
    study = study.among(len(study.sites)) if study.sites else study
    sites = ", ".join(study.sites) or "All that are enrolled when the study is offered."
    draft = Notice("This is a study file, not an offer. The offer adds the sites and their keys, and has its own ID.")
    objection = policy.objection(study)
    return _page(study, policy, [draft, Notice(objection)] if objection else [draft], [Text(sites)])


def review_of_offer(home: SiteHome, offered: Offered) -> Page:
    terms, coordinator = offered.terms, home.membership.coordinator
    opening: list[Block] = [
        Text(
            f"Study {terms.id}, {offered.state} at {home.membership.name}. Offered on {offered.received:%Y-%m-%d} by"
            f" {coordinator.address}, whose fingerprint is {coordinator.fingerprint}."
        )
    ]
    if obstacle := offered.obstacle():
        opening.append(Notice(f"It cannot be approved as things stand. {obstacle}"))
    policy, sites = home.policy, [*_roster(home, offered)]
    here: list[Block] = []
    if cohort := added_cohorts(home.folder).get(terms.study.cohort_name):
        here.append(Text(f"This site alone says who a patient is. {cohort.reading()}"))
    is_timed = offered.state != "pending" and offered.timetable_file.exists()
    timetable = read_stored(Timetable, offered.timetable_file) if is_timed else None
    peers = [site.name for site in terms.roster if site != home.membership.member]
    try:
        if offered.state == "pending":
            refuse_demo_settings(terms.study)
        return _page(terms.study, policy, opening, sites, here, timetable, peers)
    except InputError as error:
        raise InputError(f"This site cannot run the study, so reject it. {error}") from None


def _roster(home: SiteHome, offered: Offered) -> Iterator[Block]:
    terms = offered.terms
    unpinned, own = unpinned_peers(home, terms), home.membership.member
    rows = [
        [site.name, site.fingerprint, "this site" if site == own else "not pinned" if site in unpinned else "pinned"]
        for site in terms.roster
    ]
    yield Table("sites", ["Site", "Fingerprint", "Its keys"], rows)
    yield Text(f"The roster's fingerprint: {fingerprint(terms.roster_fingerprint)}")
    if len(terms.roster) == 1:
        yield Text("This is the only site, so the coordinator sees its own sums. The noise alone protects them.")
    elif not unpinned:
        yield Text("Every peer is pinned. Masks hide this site's own sums while any of them is honest.")
    else:
        yield Text(
            "Keys that are not pinned could be the coordinator's own. Unless a pinned site is honest, assume that the"
            " coordinator can see this site's own sums, which the noise alone protects. To pin a site for all later"
            " studies, get its fingerprint from its admin, by a way that the coordinator has no hand in, and run: rtfed"
            " client trust FINGERPRINT. The roster's fingerprint, once every admin has confirmed it, pins them all."
        )
    approved = filter(None, (find_offered(home, entry.id) for entry in home.ledger.studies()))
    known = {site.name: site for past in approved for site in past.terms.roster}
    if changed := [site.name for site in terms.roster if known.get(site.name, site) != site]:
        yield Notice(f"These sites have other keys than in the last study approved here: {', '.join(changed)}.")


def _page(
    study: Study,
    policy: Policy,
    opening: Sequence[Block],
    sites: Sequence[Block],
    here: Sequence[Block] = (),
    timetable: Timetable | None = None,
    peers: Sequence[str] = (),
) -> Page:
    budget = budget_of(study, delta=policy.delta)
    asker: list[list[Cell]] = [
        ["Purpose", study.purpose or _UNSTATED],
        ["Responsible", study.responsible or _UNSTATED],
        ["Ethics reference", study.ethics_reference or _UNSTATED],
        ["Recipients", study.recipients or _UNSTATED],
    ]
    blocks = [
        *opening,
        Heading("Who asks, and why"),
        Table("request", ["", "In the coordinator's words"], asker),
        Heading("What is read"),
        *_reading(study),
        *here,
        Heading("What leaves the site"),
        *_leaving(study, budget),
        Heading("What it costs"),
        *_cost(study, budget, policy, peers),
        Heading("Time and memory"),
        *_needs(study, budget, policy, timetable),
        Heading("The sites"),
        *sites,
    ]
    return Page(f"Review: {study.title or study.task}", blocks)


def _reading(study: Study) -> Iterator[Block]:
    task = load_task(study.task)
    yield Text(f'The installed task "{study.task}" reads the cohort "{study.cohort_name}". A study brings no code.')
    yield Table("reads", ["Of each patient"], [[text] for text in task.reads(settings_of(study))])
    yield from region_blocks(settings_of(study))
    if study.table.columns:
        rows: list[list[Cell]] = [
            [name, column.description, _values(column), _source(name, column)]
            for name, column in study.table.columns.items()
        ]
        yield Table("columns", ["Column", "Description", "Values", "Taken from"], rows)
    if study.table.eligible:
        rules = [rule.model_dump(mode="json", exclude_defaults=True) for rule in study.table.eligible]
        lines = (" ".join(f"{key} {value}" for key, value in rule.items()).replace("_", " ") for rule in rules)
        yield Text(f"Only patients with: {'; '.join(lines)}.")
    if study.table.course:
        yield Text(f"Only these courses: {study.table.course}")
    if study.evaluate_only:
        yield Text(f"Nothing is trained. The model with SHA-256 {study.start_from} is scored on every patient.")
    elif study.start_from:
        yield Text(f"Training starts from the model with SHA-256 {study.start_from}.")
    if 0 < study.held_out_share < 1:
        yield Text(f"About {study.held_out_share:.0%} of the patients are held out from training, to score the model.")


def _values(column: Column) -> str:
    span = f"{column.range[0]:g} to {column.range[1]:g} {column.unit}".strip() if column.range else ""
    return span or ", ".join(column.levels) or column.type


def _source(name: str, column: Column) -> str:
    """A study could give a harmless name to a column that it finds under a sensitive header."""
    return f"worked out from {', '.join(column.sources)}" if column.sources else ", ".join((name, *column.headers))


def _leaving(study: Study, budget: PrivacyBudget) -> Iterator[Block]:
    treatment = "Each patient's share is clipped, and this site adds noise." if study.private else "They are exact."
    yield Text(f"No record, image, ID or date leaves. Only these sums over patients do. {treatment}")
    yield budget_table(budget)
    if unmasked := [name for name, item in budget.allowances.items() if item.release.by_site]:
        yield Notice(f"The coordinator sees this site's own sum, under the site's name, for: {', '.join(unmasked)}.")
    yield Text(
        "The coordinator also learns whether and when the site approves, and when it is connected. From the replies'"
        " fixed times it can tell how fast the machine is, the cohort's declared cap, and whether it is DICOM."
    )


def _needs(study: Study, budget: PrivacyBudget, policy: Policy, timetable: Timetable | None) -> Iterator[Block]:
    rounds = budget.most_rounds
    seconds, memory_bytes = least_needs(study, policy)
    if timetable:
        yield Text(f"It has up to {rounds:,} rounds. {timetable.in_words}")
    else:
        yield Text(
            f"It has up to {rounds:,} rounds, which take {duration(seconds)} and {size(memory_bytes)} of memory before"
            " any patient is counted. `approve` measures the rest on generated patients, and shows it before it asks."
            f" This site's policy allows {policy.most_hours:g} hours and {policy.most_memory_gb:g} GB."
        )
        try:
            check_needs(seconds, memory_bytes, policy)
        except InputError as error:
            yield Notice(f"It cannot be approved as things stand. {error}")
    if not policy.reply_step_seconds:
        yield Notice("This site's policy sends replies at once (reply_step_seconds), so their time tells of patients.")


def _cost(study: Study, budget: PrivacyBudget, policy: Policy, peers: Sequence[str]) -> Iterator[Block]:
    counts_left_out = any(item.release.parts == LEFT_OUT for item in budget.allowances.values())
    if not math.isfinite(budget.epsilon()):
        yield Notice(
            f"{epsilon_in_words(budget)} A coordinator who misbehaves could work out single patients' data from them."
            " From then on the ledger claims no lifetime guarantee for these patients. Approve only under a"
            " data-sharing agreement."
        )
        if counts_left_out:
            yield Notice(
                f"{_COUNTED} These counts are exact too, so those patients also lose their lifetime guarantee, and the"
                " agreement must cover them. A study with count_left_out = false spares them."
            )
        return
    yield Text(epsilon_in_words(budget))
    if study.honest_sites > 1:
        yield Notice(_whom_it_rests_on(study, budget, peers))
    lifetime_budget = renyi_budget(epsilon=policy.lifetime_epsilon, delta=policy.delta, order=RENYI_ORDER)
    cost = max(budget.cost(part, order=RENYI_ORDER) for part in Part)
    share = f"{cost / lifetime_budget:.0%} of" if cost <= lifetime_budget else "more than"
    yield Text(
        f"It takes {share} each patient's lifetime budget (epsilon {policy.lifetime_epsilon:g}). If the study stops"
        f" early, what it has not used is returned. {_STABLE_IDS}"
    )
    if counts_left_out and lifetime_budget > 0:
        part = budget.cost(Aside.LEFT_OUT, order=RENYI_ORDER) / lifetime_budget
        yield Text(f"{_COUNTED} That takes {part:.1%} of their lifetime budget. One who has less left is not counted.")


def _whom_it_rests_on(study: Study, budget: PrivacyBudget, peers: Sequence[str]) -> str:
    """`peers` are the other sites, if the study has been offered."""
    others = study.honest_sites - 1
    if peers:
        whom = f"{'all' if others == len(peers) else f'at least {others}'} of these: {', '.join(peers)}"
    else:
        whom = (
            "enough other sites to make a majority with this one" if study.honest_majority else f"{others} other sites"
        )
    text = (
        f"This site adds only its part of the noise. So its patients' guarantee rests on {whom}. Such a site must add"
        " its own noise, and keep its keys and its noise from the coordinator."
    )
    if study.honest_majority:
        return f"{text} The offer will say how many that are, and what holds if they all collude."
    return f"{text} If all the others collude with the coordinator, epsilon is {budget.epsilon_if_peers_collude():.3g}."


def as_text(page: Page) -> str:
    """A study's own words are set on one indented line each, so that they cannot pose as ours."""

    def wrapped(text: str, first: str = "  ", rest: str = "  ") -> str:
        line = printable(" ".join(text.split()))
        return textwrap.fill(line, 110, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)

    lines = [wrapped(page.title, "")]
    for block in page.blocks:
        if isinstance(block, Heading):
            lines += ["", block.text]
        elif isinstance(block, Text | Notice):
            lines.append(wrapped(block.text, "! " if isinstance(block, Notice) else "  "))
        elif isinstance(block, Table):
            lines += [wrapped(_row(block, row), "  - ", "      ") for row in block.rows]
    return "\n".join(lines)


def _row(table: Table, row: Sequence[Cell]) -> str:
    if table.name == "plan":
        name, summary, _, size, calls, *_ = row
        return f"{name}: {summary} (numbers: {size}; times: {calls})"
    return f"{row[0]}: {'; '.join(str(cell) for cell in row[1:] if cell)}" if len(row) > 1 else str(row[0])
