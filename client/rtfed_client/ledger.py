"""The site's record: what each study cost each patient, what was released, and the log."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Self

from rtfed.errors import InputError, Refusal, RtfedError
from rtfed.privacy.accounting import renyi_budget
from rtfed.privacy.budget import PrivacyBudget
from rtfed.privacy.release import ALL_PARTS, EVERYONE, AnyPart, Aside, Part, part_named
from rtfed.sqlite import Database, DatabaseError
from rtfed.wire.messages import Packet, Receipt, Request, Terms, digest_of
from rtfed_client.patients import Alias, Participant
from rtfed_client.policy import Policy

RENYI_ORDER = 2.5
_SCRIPTS = ("ledger.sql", "ledger-2.sql")
"""Each raises the format by one."""
_FORMAT = len(_SCRIPTS)


class LedgerError(RtfedError):
    """The ledger cannot be read or written, so nothing may leave."""


@dataclass(frozen=True)
class LogEntry:
    id: int
    time: str
    study: str
    event: str
    detail: str


@dataclass(frozen=True)
class StudyEntry:
    id: str
    cohort: str
    open: bool
    epsilon: float | None
    colluding_epsilon: float | None
    round: int


@dataclass(frozen=True)
class Charge:
    patients: int
    cost: float | None
    """The most that one of them bears; None without noise."""
    counted: int
    """The further patients who are left out, and bear only the cost of being counted."""


class Ledger(Database):
    @classmethod
    def create(cls, path: Path | None) -> Self:
        """Without a path, a throwaway ledger, which SQLite moves to a nameless file when it grows."""
        if path is not None:
            path.touch(mode=0o600, exist_ok=False)
        with cls(path, _FORMAT).writing() as ledger:
            ledger._upgrade()
            ledger.execute("INSERT INTO ledger VALUES (?)", (RENYI_ORDER,))
        return ledger

    @classmethod
    def open(cls, path: Path, *, only_to_look: bool = False) -> Self:
        """Never makes a new ledger, which would give every patient a fresh budget.

        Checking all its pages takes seconds at a large site. One that is `only_to_look` at skips that, and takes no
        change.
        """
        try:
            ledger = cls(path, _FORMAT)
            if (version := ledger.format) < 1 or not (
                only_to_look or ledger.rows("PRAGMA integrity_check") == [("ok",)]
            ):
                ledger.close()
                raise DatabaseError(path, "integrity check failed")
        except DatabaseError as error:
            raise LedgerError(f"{path} is missing or damaged ({error.reason}). Restore it from a backup.") from None
        try:
            if version < _FORMAT:
                with ledger.writing():
                    ledger._upgrade()
        except DatabaseError as error:
            raise LedgerError(f"{path} could not be brought up to date ({error.reason}), and is unchanged.") from None
        if only_to_look:
            ledger.execute("PRAGMA query_only = ON")
        return ledger

    def _upgrade(self) -> None:
        for done in range(self.format, _FORMAT):
            script = files("rtfed_client").joinpath(_SCRIPTS[done]).read_text(encoding="utf-8")
            self.migrate(script, to_format=done + 1)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            with self.writing():
                yield
        except DatabaseError as error:
            raise LedgerError(f"The ledger cannot be written ({error.reason}), so nothing is sent.") from None

    def _keys(self, query: str, *values: str) -> set[str]:
        return {key for (key,) in self.rows(query, *values)}

    @cached_property
    def order(self) -> float:
        """The Rényi order at which costs are added."""
        return float(self.value("SELECT renyi_order FROM ledger"))

    def lifetime_budget(self, policy: Policy) -> float:
        return renyi_budget(epsilon=policy.lifetime_epsilon, delta=policy.delta, order=self.order)

    def spent(self) -> dict[str, float]:
        """By patient, the Rényi cost of the studies with noise."""
        charges = "charges" if self.value("SELECT 1 FROM aliases") else "participants"  # It needs no sorting.
        query = f"SELECT patient, total(cost) FROM {charges} JOIN costs USING (study, part) GROUP BY patient"
        return dict(self.rows(query))

    def without_guarantee(self) -> set[str]:
        if not self.value("SELECT 1 FROM costs WHERE cost IS NULL"):
            return set()
        return self._keys("SELECT patient FROM charges JOIN costs USING (study, part) WHERE cost IS NULL")

    def over_budget(self, budget: PrivacyBudget, participants: Sequence[Participant], policy: Policy) -> frozenset[str]:
        costs, spent, lifetime_budget = self._costs(budget), self.spent(), self.lifetime_budget(policy)
        return frozenset(
            patient.key
            for patient in participants
            if (costs[patient.part] or 0) > max(lifetime_budget - spent.get(patient.key, 0), 0)
        )

    def may_be_over_budget(self, budget: PrivacyBudget, cohort: Collection[str], policy: Policy) -> bool:
        """Whether any of these patients would be, had they taken part in every study of a cohort that they were in.

        So the answer does not turn on who met an earlier study's rules, by which a coordinator could single one out.
        """
        query = (
            "SELECT patient, total(most) FROM (SELECT patient, study FROM charges UNION ALL SELECT * FROM passed_over)"
            " JOIN (SELECT study, max(cost) AS most FROM costs GROUP BY study) USING (study) GROUP BY patient"
        )
        at_most = dict(self.rows(query))
        left = self.lifetime_budget(policy) - max((at_most.get(patient, 0) for patient in cohort), default=0)
        return any(cost > max(left, 0) for cost in self._costs(budget).values() if cost)

    def _costs(self, budget: PrivacyBudget, calls: Mapping[str, int] | None = None) -> dict[AnyPart, float | None]:
        """To one patient of each part; None without noise."""
        return {part: _finite(budget.cost(part, order=self.order, calls=calls)) for part in ALL_PARTS}

    def former_keys(self) -> set[str]:
        """Those of format 1, which hashed an ID as it was spelt."""
        return self._keys("SELECT key FROM former_keys")

    def former_studies(self) -> set[str]:
        return self._keys("SELECT study FROM participants WHERE patient IN former_keys")

    def enter_aliases(self, aliases: Iterable[Alias]) -> None:
        """From now on a patient bears what their former keys have spent, and is excluded if one of them is."""
        with self._transaction():
            self.executemany("INSERT OR IGNORE INTO aliases VALUES (?, ?, ?)", aliases)

    def enter_searched(self, cohort: str) -> None:
        with self._transaction():
            self.execute("INSERT OR IGNORE INTO searched VALUES (?)", (cohort,))

    def searched(self) -> set[str]:
        """The cohorts whose IDs have been tried against the former keys."""
        return self._keys("SELECT cohort FROM searched")

    def former_draws(self) -> dict[str, float]:
        """By patient, from the first of their former keys to be recognised."""
        return dict(self.rows("SELECT patient, draw FROM aliases ORDER BY rowid DESC"))

    def studies(self) -> list[StudyEntry]:
        return self._studies("ORDER BY rowid")

    def study(self, study_id: str) -> StudyEntry | None:
        return next(iter(self._studies("WHERE id = ?", study_id)), None)

    def _studies(self, clause: str, *values: str) -> list[StudyEntry]:
        rows = self.rows(f"SELECT id, cohort, open, epsilon, colluding_epsilon, round FROM studies {clause}", *values)
        return [StudyEntry(study, cohort, bool(is_open), *rest) for study, cohort, is_open, *rest in rows]

    def charges(self) -> dict[str, Charge]:
        """By study, in one pass."""
        query = (
            "SELECT id, total(CASE part WHEN ? THEN 0 ELSE n END), CASE count(cost) WHEN count(*) THEN max(cost) END,"
            " total(n) FROM studies LEFT JOIN (SELECT study, part, n, cost FROM"
            " (SELECT study, part, count(*) AS n FROM participants GROUP BY study, part)"
            " JOIN costs USING (study, part)) ON study = id GROUP BY id"
        )
        rows = self.rows(query, Aside.LEFT_OUT)
        return {study: Charge(int(taking), cost, int(everyone - taking)) for study, taking, cost, everyone in rows}

    def studies_of(self, patient: str) -> set[str]:
        return self._keys("SELECT study FROM charges WHERE patient = ?", patient)

    def held_out(self, study_id: str) -> set[str]:
        return self._keys("SELECT patient FROM participants WHERE study = ? AND part = ?", study_id, Part.HELD_OUT)

    def excludes_one_held_out(self, study_id: str) -> bool:
        query = "SELECT 1 FROM participants WHERE patient = ? AND study = ? AND part = ?"
        return any(self.value(query, patient, study_id, Part.HELD_OUT) for patient in self.excluded())

    def reserve(
        self,
        terms: Terms,
        budget: PrivacyBudget,
        participants: Sequence[Participant],
        policy: Policy,
        cohort: Iterable[str] = (),
    ) -> None:
        """Opens a study and charges its whole cost, to all its patients who are not excluded or to none.

        `cohort` has the keys of everyone who was looked at.
        """
        if objection := policy.objection(terms.study):
            raise Refusal(objection)
        if len({patient.key for patient in participants}) < len(participants):
            raise InputError("A patient ID is in the cohort twice.")
        costs = self._costs(budget)
        epsilons = _finite(budget.epsilon()), _finite(budget.epsilon_if_peers_collude())
        with self._transaction():
            if self.study(terms.id):
                raise InputError("This study has been approved before.")
            excluded = self.excluded()
            participants = [patient for patient in participants if patient.key not in excluded]
            over = self.over_budget(budget, participants, policy)
            # Another approval may have come between. One who is only counted never holds a study up.
            participants = [patient for patient in participants if patient.part in EVERYONE or patient.key not in over]
            if over := over & {patient.key for patient in participants}:
                raise InputError(f"{len(over)} patients have too little of their lifetime budget left for this study.")
            if twice := self.same_data(participants):
                raise InputError(f"{len(twice)} patients have a dose or DICOM objects that are known under another ID.")
            marks = [(mark, patient.key) for patient in participants for mark in patient.marks]
            self.executemany("INSERT OR IGNORE INTO marks VALUES (?, ?)", marks)
            study = terms.id, terms.study.cohort_name, digest_of(budget.outline()), *epsilons
            self.execute("INSERT INTO studies VALUES (?, ?, 1, ?, ?, ?, 0)", study)
            self.executemany("INSERT INTO costs VALUES (?, ?, ?)", [(terms.id, *cost) for cost in costs.items()])
            rows = [(patient.key, terms.id, patient.part) for patient in participants]
            self.executemany("INSERT INTO participants VALUES (?, ?, ?)", rows)
            others = set(cohort) - {patient.key for patient in participants}
            self.executemany("INSERT INTO passed_over VALUES (?, ?)", [(key, terms.id) for key in others])
            self._append(terms.id, "approved", f"epsilon {budget.epsilon():.3g}, delta {budget.delta:g}")

    def same_data(self, participants: Sequence[Participant]) -> frozenset[str]:
        """Those with a dose or DICOM object that is on record under another ID, or is new and comes under several."""
        query = "SELECT mark, coalesce(a.patient, m.patient) FROM marks m LEFT JOIN aliases a ON former = m.patient"
        on_record, claims = defaultdict(set), Counter(mark for patient in participants for mark in patient.marks)
        for mark, patient in self.rows(query):
            on_record[mark].add(patient)

        def is_shared(mark: str, patient: str) -> bool:
            return patient not in on_record[mark] if mark in on_record else claims[mark] > 1

        return frozenset(
            patient.key for patient in participants if any(is_shared(mark, patient.key) for mark in patient.marks)
        )

    def charged(self, study_id: str, budget: PrivacyBudget) -> dict[str, AnyPart]:
        """The patients who have paid for this study under this plan, with their parts."""
        if not self._approved_as(study_id, budget):
            raise Refusal("This study is not approved here with the plan that this site's software and policy give.")
        rows = self.rows("SELECT patient, part FROM participants WHERE study = ?", study_id)
        return {patient: part_named(part) for patient, part in rows}

    def _approved_as(self, study_id: str, budget: PrivacyBudget) -> bool:
        return bool(self.value("SELECT plan FROM studies WHERE id = ?", study_id) == digest_of(budget.outline()))

    def check_turn(self, request: Request, most_calls: int) -> None:
        """Refuses all but the next round of an open study, for a release that has calls left."""
        answered = self.value("SELECT round FROM studies WHERE id = ? AND open", request.study)
        if answered is None:
            raise Refusal("This study is not open here.")
        if request.round != answered + 1:
            raise Refusal(f"Round {request.round} is out of turn: this site has answered {answered} rounds.")
        if self.calls(request.study).get(request.release, 0) >= most_calls:
            raise Refusal(f"The plan's {most_calls} calls of this release are spent.")

    def calls(self, study_id: str) -> dict[str, int]:
        return dict(self.rows("SELECT release, made FROM calls WHERE study = ?", study_id))

    def stored(self, packet: Packet[Request]) -> bytes | None:
        """The study's latest value, if it answered this very request."""
        query = "SELECT words FROM replies WHERE study = ? AND request = ?"
        words: bytes | None = self.value(query, packet.header.study, packet.digest)
        return words

    def store(self, packet: Packet[Request], most_calls: int, words: bytes, detail: str, *, without: set[str]) -> None:
        """Counts the call, keeps its value and logs it, all at once. `without` are those whom the value leaves out."""
        request = packet.header
        with self._transaction():
            self.check_turn(request, most_calls)
            if not self.excluded() <= without:
                raise RtfedError("A patient was excluded meanwhile, so the sum is worked out again.")
            self.execute("UPDATE studies SET round = ? WHERE id = ?", (request.round, request.study))
            self.execute("REPLACE INTO replies VALUES (?, ?, ?)", (request.study, packet.digest, words))
            made = self.calls(request.study).get(request.release, 0) + 1
            self.execute("REPLACE INTO calls VALUES (?, ?, ?)", (request.study, request.release, made))
            self._append(request.study, "released", detail)

    def settle(self, study_id: str, budget: PrivacyBudget | None) -> None:
        """Closes a study and, given its plan, returns what it never released."""
        with self._transaction():
            if not self.execute("UPDATE studies SET open = 0 WHERE id = ? AND open", (study_id,)).rowcount:
                return
            self.execute("DELETE FROM replies WHERE study = ?", (study_id,))
            # Under a changed plan the calls cannot be priced, and the whole reserve stays charged.
            if budget and self._approved_as(study_id, budget):
                costs = [(cost, study_id, part) for part, cost in self._costs(budget, self.calls(study_id)).items()]
                self.executemany("UPDATE costs SET cost = ? WHERE study = ? AND part = ?", costs)
            self._append(study_id, "closed", "")

    def enter_again(self, receipt: Receipt, patients: Iterable[str]) -> None:
        """Charges in full a study that went on after this copy of the ledger was made.

        One that the copy has never seen is charged to `patients`, and to all who have been in a study of its cohort.
        """
        study = receipt.study
        with self._transaction():
            if self.study(study) is None:
                self.execute("INSERT INTO studies VALUES (?, ?, 0, '', NULL, NULL, 0)", (study, receipt.cohort))
                earlier = "SELECT patient FROM charges JOIN studies ON id = study WHERE cohort = ?"
                everyone = {*patients, *self._keys(earlier, receipt.cohort)}
                rows = [(key, study, Part.TRAINING) for key in everyone]
                self.executemany("INSERT INTO participants VALUES (?, ?, ?)", rows)
            costs = [(study, part, receipt.cost) for part in ALL_PARTS]
            self.executemany("REPLACE INTO costs VALUES (?, ?, ?)", costs)
            self.execute("UPDATE studies SET round = max(round, ?) WHERE id = ?", (receipt.round, study))
            self._append(study, "charged again", f"in full, after a receipt for round {receipt.round}")

    def exclude(self, patient: str) -> None:
        with self._transaction():
            self.execute("INSERT OR IGNORE INTO excluded VALUES (?)", (patient,))
            self._append("", "excluded", "one patient, from all later releases")

    def excluded_patients(self) -> set[str]:
        return self._keys("SELECT patient FROM excluded_patients")

    def excluded(self) -> set[str]:
        """Every key of the excluded patients, former ones too."""
        return self._keys(
            "SELECT patient FROM excluded_patients"
            " UNION SELECT former FROM aliases WHERE patient IN (SELECT patient FROM excluded_patients)"
        )

    def enter_cache(self, folder: Path) -> None:
        with self._transaction():
            self.execute("INSERT OR IGNORE INTO caches VALUES (?)", (str(folder),))

    def caches(self) -> set[Path]:
        return set(map(Path, self._keys("SELECT folder FROM caches")))

    def note(self, study_id: str, event: str, detail: str) -> None:
        with self._transaction():
            self._append(study_id, event, detail)

    def _append(self, study_id: str, event: str, detail: str) -> None:
        self.execute("INSERT INTO log (study, event, detail) VALUES (?, ?, ?)", (study_id, event, detail))

    def log(self) -> list[LogEntry]:
        return [LogEntry(*row) for row in self.rows("SELECT * FROM log ORDER BY id")]

    def last_change_of_budgets(self) -> int:
        """The number of its entry in the log."""
        query = "SELECT id FROM log WHERE event IN ('approved', 'closed', 'charged again', 'excluded') ORDER BY id DESC"
        return int(self.value(f"{query} LIMIT 1") or 0)

    def held_up(self) -> list[LogEntry]:
        """The fault of each open study that has not gone on since."""
        query = (
            "SELECT * FROM log WHERE event = 'fault' AND id IN"
            " (SELECT max(id) FROM log WHERE study IN (SELECT id FROM studies WHERE open) GROUP BY study)"
        )
        return [LogEntry(*row) for row in self.rows(query)]

    def latest(self, study_id: str) -> LogEntry:
        query = "SELECT * FROM log WHERE study = ? ORDER BY id DESC LIMIT 1"
        return LogEntry(*self.rows(query, study_id)[0])


def _finite(amount: float) -> float | None:
    return amount if math.isfinite(amount) else None
