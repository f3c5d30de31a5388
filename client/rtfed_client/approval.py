"""Opens a study: fixes its patients and its timetable, and charges its whole cost.

Whether that succeeds shows at the coordinator, so it never turns on who meets the study's rules. The few things that
one row can tip, such as a doubt about a whole column, are listed in docs/tables.md.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from rtfed.checking.remarks import some_of
from rtfed.errors import InputError, RtfedError
from rtfed.events import say
from rtfed.privacy.release import Aside, Part
from rtfed.schema.patient import Record
from rtfed.schema.stored import write_stored
from rtfed.schema.study import Study
from rtfed.studies.cache import default_cache
from rtfed.studies.extraction import LeftOut, extract
from rtfed.studies.forecast import forecast
from rtfed.studies.forecast_words import forecast_lines, forecast_remarks, forecast_table
from rtfed.studies.registry import load_task, settings_of
from rtfed.terminal import printable
from rtfed_client.cohorts import added_cohort
from rtfed_client.erasure import bar_from_caches
from rtfed_client.home import SiteHome
from rtfed_client.offers import Offered
from rtfed_client.patients import Participant
from rtfed_client.receiver.inbox import Inbox, key_of
from rtfed_client.recognition import recognise
from rtfed_client.snapshot import write_snapshot
from rtfed_client.stamps import digest, proposal_stamp
from rtfed_client.timetable import Timetable, check_needs, least_needs, timetable_of
from rtfed_client.trial import measure

MOST_NAMED = 5


@dataclass(frozen=True)
class Proposal:
    """What the admin is shown, and then approves. It is for their eyes only."""

    study_id: str
    timetable: Timetable
    able: dict[str, Participant]
    over_budget: list[str]
    same_data: list[str]
    excluded: list[str]
    unusable: list[LeftOut]
    counted: dict[str, Participant]
    """Those of the `unusable` whom the study counts by reason, and who can afford that."""
    cohort: frozenset[str]
    """The keys of all who are not excluded."""
    notices: list[str]
    """What else the admin should know about these patients."""
    forecast: list[str]
    """In words, as if every site had as many patients as this one."""
    forecast_rows: list[list[str]]
    forecast_remarks: list[str]
    """The same, as a table with its headings first, and the paragraphs below it."""
    stamp: str
    """Of the settings, the policy and the budgets that it was made under."""
    read: str
    """A digest of the patients' rows, and of their files' states."""

    @property
    def held_out(self) -> int:
        return sum(patient.part == Part.HELD_OUT for patient in self.able.values())

    def patient_lines(self) -> Iterator[str]:
        """Who takes part and who does not."""
        yield f"Taking part: {len(self.able)}, of whom {self.held_out} are held out."
        for label, ids in (
            ("Excluded", self.excluded),
            ("Without enough budget left", self.over_budget),
            ("Left out, since their dose or DICOM objects are also under another ID", self.same_data),
        ):
            if ids:
                yield printable(f"{label}: {len(ids)} ({some_of(ids, MOST_NAMED)}).")
        if unusable := self.unusable:
            first = printable(f"{unusable[0].id}: {unusable[0].reason}")
            yield f"Unusable: {len(unusable)}, such as {first} (`rtfed check` lists them all.)"
        if self.counted:
            yield f"Of those, counted by reason and charged for that alone: {len(self.counted)}."

    def warnings(self) -> Iterator[str]:
        yield from map(printable, self.notices)
        if not self.able:
            yield (
                "Nobody takes part, so this site would send noise alone. To decline would tell the coordinator as much."
            )

    def check_affordable(self, *, leave_out: bool) -> None:
        if self.over_budget and not leave_out:
            raise InputError("Some patients cannot afford this study. Approve it with --leave-out, or reject it.")


def check_approvable(home: SiteHome, offered: Offered) -> None:
    home.check_current()
    if home.restored_file.exists():
        raise RtfedError(
            "This home was restored, and has not yet heard from the coordinator what it spent after the backup."
            " Start `rtfed client`, and approve once it has connected."
        )
    if (state := offered.state) != "pending":
        raise InputError(f"This study is {state} already.")
    if obstacle := offered.obstacle():
        is_policy = obstacle == home.policy.objection(offered.terms.study)
        raise InputError(f"{obstacle} The policy is in {home.policy_file}." if is_policy else obstacle)


def draw_up_timetable(home: SiteHome, offered: Offered) -> Timetable:
    """Reads no patient. Raises `InputError` if the study asks more of the machine than the policy allows."""
    study, policy = offered.terms.study, home.policy
    cohort = added_cohort(home.folder, study.cohort_name)
    check_needs(*least_needs(study, policy), policy)
    say("Timing the study on generated patients")
    measured = measure(study, 1e9 * policy.most_memory_gb, cohort.layout == "DICOM")
    timetable = timetable_of(study, measured, cohort.cap, policy)
    check_needs(timetable.total_seconds, timetable.memory_bytes, policy)
    return timetable


def propose(home: SiteHome, offered: Offered, timetable: Timetable) -> Proposal:
    study, ledger, pseudonyms = offered.terms.study, home.ledger, home.pseudonyms
    cohort = added_cohort(home.folder, study.cohort_name)
    stamp = proposal_stamp(home, study.cohort_name)
    records = cohort.records(study.table)
    if len(records) > cohort.cap:
        raise InputError(
            f'The cohort "{study.cohort_name}" has grown past its cap of {cohort.cap:,} patients, by which replies are'
            f" timed. Declare a higher one: rtfed client add {study.cohort_name} PATH --most-patients N"
        )
    recognise(home, [record.id for record in records], cohort)
    keys, barred = {record.id: pseudonyms.patient(record.id) for record in records}, ledger.excluded()
    excluded = [patient_id for patient_id, key in keys.items() if key in barred]
    ledger.enter_cache(default_cache())
    for fault in bar_from_caches(home, excluded):
        say(fault)
    wanted = [record for record in records if keys[record.id] not in barred]
    task, settings = load_task(study.task), settings_of(study)
    extraction = extract(task, settings, wanted)
    participants = pseudonyms.split(extraction.cases, study.held_out_share, ledger.former_draws())
    twice = ledger.same_data(participants)
    over = ledger.over_budget(offered.budget(), participants, home.policy) - twice
    unable = over | twice
    by_id = {case.id: patient for case, patient in zip(extraction.cases, participants, strict=True)}
    able = {patient_id: patient for patient_id, patient in by_id.items() if patient.key not in unable}
    aside = {case.id: pseudonyms.participant(case, Aside.LEFT_OUT) for case in extraction.counted}
    spent = ledger.over_budget(offered.budget(), list(aside.values()), home.policy)
    counted = {patient_id: patient for patient_id, patient in aside.items() if patient.key not in spent}
    features = [patient.features for patient in able.values()]
    sizes = [max(len(able), 1)] * len(offered.terms.roster)
    forecasts = forecast(study, sizes)
    return Proposal(
        study_id=offered.terms.id,
        timetable=timetable,
        able=able,
        over_budget=[patient_id for patient_id, patient in by_id.items() if patient.key in over],
        same_data=[patient_id for patient_id, patient in by_id.items() if patient.key in twice],
        excluded=excluded,
        unusable=extraction.left_out,
        counted=counted,
        cohort=frozenset(keys.values()) - barred,
        notices=[
            *(task.notices(features, settings) if features else ()),
            *_exact_counts(study, len(counted)),
            *_still_waiting(Inbox(home.folder, study.cohort_name), list(able)),
        ],
        forecast=list(forecast_lines(study, forecasts, len(sizes))),
        forecast_rows=forecast_table(study, forecasts, len(sizes)) if forecasts else [],
        forecast_remarks=list(forecast_remarks(study, forecasts)),
        stamp=stamp,
        read=_digest_of(records),
    )


def _digest_of(records: Sequence[Record]) -> str:
    return digest([(record.id, record.stamp, record.row) for record in records])


def check_unchanged(home: SiteHome, proposal: Proposal) -> None:
    """For a proposal that may have waited for days. It looks through the cohort's files again."""
    offered = Offered(home, proposal.study_id)
    check_approvable(home, offered)
    study = offered.terms.study
    read = _digest_of(added_cohort(home.folder, study.cohort_name).records(study.table))
    if (read, proposal_stamp(home, study.cohort_name)) != (proposal.read, proposal.stamp):
        raise InputError(
            "The cohort, its settings, the policy or the budgets have changed since the patients were read, so nothing"
            " was approved. Read them again."
        )


def _still_waiting(inbox: Inbox, patient_ids: list[str]) -> list[str]:
    """What a receiver holds back may be a boost, or the plan that was given in place of the one in the cohort."""
    records = filter(None, (inbox.record(key_of(patient_id)) for patient_id in patient_ids))
    if not (count := sum(bool(record.due or record.waiting_for) for record in records)):
        return []
    return [
        f"Of those who take part, {count} have later objects that the receiver still holds, such as a second plan."
        " The study would go without those. See: rtfed client waiting"
    ]


def _exact_counts(study: Study, counted: int) -> list[str]:
    if study.private or not counted:
        return []
    return [
        f"The study counts without noise the {counted} patients whom it leaves out, so they too lose their lifetime"
        " guarantee. To spare them, reject it and ask for count_left_out = false."
    ]


def decide(home: SiteHome, proposal: Proposal, *, leave_out: bool, unattended: bool) -> None:
    """Unattended, a refusal over the budget turns on the whole cohort, and so not on who meets the study's rules."""
    offered = Offered(home, proposal.study_id)
    if unattended and not leave_out and home.ledger.may_be_over_budget(offered.budget(), proposal.cohort, home.policy):
        raise InputError(
            "With this study, those of this cohort add up to more than a patient's lifetime budget. Approve it with"
            " --leave-out, which goes on without those who cannot afford it, or reject it."
        )
    proposal.check_affordable(leave_out=leave_out)
    approve(home, offered, proposal.able | proposal.counted, proposal.timetable, proposal.cohort)


def approve(
    home: SiteHome,
    offered: Offered,
    patients: dict[str, Participant],
    timetable: Timetable | None = None,
    cohort: Collection[str] = (),
) -> None:
    """The features are on disk before the ledger opens the study, so an open study always has them.

    Whoever has been excluded since `patients` were read is neither copied nor charged.
    """
    budget, participants = offered.budget(), list(patients.values())
    with offered.deciding():
        check_approvable(home, offered)
        try:
            if timetable:
                write_stored(offered.timetable_file, timetable)
            write_snapshot(offered.features_file, participants, home.ledger.excluded)
            home.ledger.reserve(offered.terms, budget, participants, home.policy, cohort)
        finally:
            if offered.state != "approved":
                offered.features_file.unlink(missing_ok=True)
