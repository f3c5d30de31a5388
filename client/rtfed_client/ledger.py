"""The site's record: what each study cost each patient, what was released, and the log."""

import math
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Self

from rtfed.errors import InputError, Refusal, RtfedError
from rtfed.privacy.accounting import renyi_budget
from rtfed.privacy.plan import Plan
from rtfed.privacy.release import Part
from rtfed.schema.messages import Receipt, Request, Terms, digest_of
from rtfed_client.patients import Participant
from rtfed_client.policy import Policy

LEDGER_FORMAT = 1
RENYI_ORDER = 2.5


class LedgerError(RtfedError):
    """The ledger cannot be read or written, so nothing may leave."""


class OverBudget(InputError):
    def __init__(self, patients: frozenset[str]) -> None:
        super().__init__(f"{len(patients)} patients do not have enough of their lifetime budget left for this study.")
        self.patients = patients


class SameData(InputError):
    def __init__(self, patients: frozenset[str]) -> None:
        super().__init__(f"{len(patients)} patients have a dose or DICOM objects that are known under another ID.")
        self.patients = patients


@dataclass(frozen=True)
class Stored:
    request: str
    words: bytes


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


class Ledger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.isolation_level = None
        database.execute("PRAGMA synchronous = EXTRA")
        database.execute("PRAGMA foreign_keys = ON")
        (self.order,) = database.execute("SELECT renyi_order FROM ledger").fetchone()

    @classmethod
    def create(cls, path: Path | None) -> Self:
        """Without a path, a throwaway ledger, which SQLite moves to a nameless file when it grows."""
        if path is not None:
            path.touch(mode=0o600, exist_ok=False)
        database = sqlite3.connect(path or "", timeout=60)
        tables = files("rtfed_client").joinpath("ledger.sql").read_text(encoding="utf-8")
        stamp = f"INSERT INTO ledger VALUES ({RENYI_ORDER}); PRAGMA user_version = {LEDGER_FORMAT};"
        database.executescript(f"BEGIN; {tables} {stamp} COMMIT;")
        return cls(database)

    @classmethod
    def open(cls, path: Path) -> Self:
        """Never makes a new ledger, which would give every patient a fresh budget."""
        try:
            database = sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", uri=True, timeout=60)
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > LEDGER_FORMAT:
                raise LedgerError(f"{path} was written by a later rtfed (ledger format {version}). Upgrade rtfed.")
            if database.execute("PRAGMA integrity_check").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("integrity check failed")
            return cls(database)
        except sqlite3.Error as error:
            raise LedgerError(f"{path} is missing or damaged ({error}). Restore it from a backup.") from None

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Holds the write lock from the first read, so that two processes cannot both pass a check."""
        try:
            with self._database:
                self._database.execute("BEGIN IMMEDIATE")
                yield self._database
        except sqlite3.Error as error:
            raise LedgerError(f"The ledger cannot be written ({error}), so nothing is sent.") from None

    def budget(self, policy: Policy) -> float:
        return renyi_budget(epsilon=policy.lifetime_epsilon, delta=policy.delta, order=self.order)

    def spent(self) -> dict[str, float]:
        """By patient, the Rényi cost of the studies with noise."""
        query = "SELECT patient, total(cost) FROM participants JOIN costs USING (study, part) GROUP BY patient"
        return dict(self._database.execute(query))

    def without_guarantee(self) -> set[str]:
        query = "SELECT patient FROM participants JOIN costs USING (study, part) WHERE cost IS NULL"
        return {patient for (patient,) in self._database.execute(query)}

    def over_budget(self, plan: Plan, participants: Sequence[Participant], policy: Policy) -> frozenset[str]:
        costs = {part: _finite(plan.cost(part, order=self.order)) or 0 for part in Part}
        spent, budget = self.spent(), self.budget(policy)
        return frozenset(one.key for one in participants if costs[one.part] > max(budget - spent.get(one.key, 0), 0))

    def studies(self) -> list[StudyEntry]:
        return self._studies("ORDER BY rowid")

    def study(self, study_id: str) -> StudyEntry | None:
        return next(iter(self._studies("WHERE id = ?", study_id)), None)

    def _studies(self, clause: str, *values: str) -> list[StudyEntry]:
        query = f"SELECT id, cohort, open, epsilon, colluding_epsilon, round FROM studies {clause}"
        return [StudyEntry(row[0], row[1], bool(row[2]), *row[3:]) for row in self._database.execute(query, values)]

    def charge(self, study_id: str) -> Charge:
        query = (
            "SELECT count(*), CASE count(cost) WHEN count(*) THEN max(cost) END"
            " FROM participants JOIN costs USING (study, part) WHERE study = ?"
        )
        return Charge(*self._database.execute(query, (study_id,)).fetchone())

    def studies_of(self, patient: str) -> int:
        return int(
            self._database.execute("SELECT count(*) FROM participants WHERE patient = ?", (patient,)).fetchone()[0]
        )

    def reserve(self, terms: Terms, plan: Plan, participants: Sequence[Participant], policy: Policy) -> None:
        """Opens a study and charges its whole cost, to all its patients or to none."""
        policy.check(terms.study)
        if len({one.key for one in participants}) < len(participants):
            raise InputError("A patient ID is in the cohort twice.")
        costs = {part: _finite(plan.cost(part, order=self.order)) for part in Part}
        with self._transaction() as database:
            if database.execute("SELECT 1 FROM studies WHERE id = ?", (terms.id,)).fetchone():
                raise InputError("This study has been approved before.")
            if over := self.over_budget(plan, participants, policy):
                raise OverBudget(over)
            self._enter_marks(participants)
            epsilons = _finite(plan.epsilon()), _finite(plan.epsilon_if_peers_collude())
            study = terms.id, terms.study.cohort_name, digest_of(plan.outline()), *epsilons
            database.execute("INSERT INTO studies VALUES (?, ?, 1, ?, ?, ?, 0)", study)
            database.executemany("INSERT INTO costs VALUES (?, ?, ?)", [(terms.id, *cost) for cost in costs.items()])
            rows = [(one.key, terms.id, one.part) for one in participants]
            database.executemany("INSERT INTO participants VALUES (?, ?, ?)", rows)
            self._append(terms.id, "approved", f"epsilon {plan.epsilon():.3g}, delta {plan.delta:g}")

    def _enter_marks(self, participants: Sequence[Participant]) -> None:
        marks = [(mark, one.key) for one in participants for mark in one.marks]
        self._database.executemany("INSERT OR IGNORE INTO marks VALUES (?, ?)", marks)
        owners = dict(self._database.execute("SELECT mark, patient FROM marks"))
        if twice := {patient for mark, patient in marks if owners[mark] != patient}:
            raise SameData(frozenset(twice))

    def charged(self, study_id: str, plan: Plan) -> dict[str, Part]:
        """The patients who have paid for this study under this plan, with their parts."""
        if not self._approved_as(study_id, plan):
            raise Refusal("This study is not approved here with the plan that this site's software and policy give.")
        rows = self._database.execute("SELECT patient, part FROM participants WHERE study = ?", (study_id,))
        return {patient: Part(part) for patient, part in rows}

    def _approved_as(self, study_id: str, plan: Plan) -> bool:
        query = "SELECT 1 FROM studies WHERE id = ? AND plan = ?"
        return self._database.execute(query, (study_id, digest_of(plan.outline()))).fetchone() is not None

    def check_turn(self, request: Request, most_calls: int) -> None:
        """Refuses all but the next round of an open study, for a release that has calls left."""
        row = self._database.execute("SELECT round FROM studies WHERE id = ? AND open", (request.study,)).fetchone()
        if row is None:
            raise Refusal("This study is not open here.")
        if request.round != row[0] + 1:
            raise Refusal(f"Round {request.round} is out of turn: this site has answered {row[0]} rounds.")
        if self.calls(request.study).get(request.release, 0) >= most_calls:
            raise Refusal(f"The plan's {most_calls} calls of this release are spent.")

    def calls(self, study_id: str) -> dict[str, int]:
        return dict(self._database.execute("SELECT release, made FROM calls WHERE study = ?", (study_id,)))

    def stored(self, study_id: str) -> Stored | None:
        row = self._database.execute("SELECT request, words FROM replies WHERE study = ?", (study_id,)).fetchone()
        return None if row is None else Stored(*row)

    def store(self, request: Request, most_calls: int, reply: Stored, detail: str) -> None:
        """Counts the call, keeps its value and logs it, all at once."""
        with self._transaction() as database:
            self.check_turn(request, most_calls)
            database.execute("UPDATE studies SET round = ? WHERE id = ?", (request.round, request.study))
            database.execute("REPLACE INTO replies VALUES (?, ?, ?)", (request.study, reply.request, reply.words))
            count = "INSERT INTO calls VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET made = made + 1"
            database.execute(count, (request.study, request.release))
            self._append(request.study, "released", detail)

    def settle(self, study_id: str, plan: Plan | None) -> None:
        """Closes a study and, given its plan, returns what it never released."""
        with self._transaction() as database:
            if not database.execute("UPDATE studies SET open = 0 WHERE id = ? AND open", (study_id,)).rowcount:
                return
            database.execute("DELETE FROM replies WHERE study = ?", (study_id,))
            # Under a changed plan the calls cannot be priced, and the whole reserve stays charged.
            if plan and self._approved_as(study_id, plan):
                calls = self.calls(study_id)
                costs = [(_finite(plan.cost(part, order=self.order, calls=calls)), study_id, part) for part in Part]
                database.executemany("UPDATE costs SET cost = ? WHERE study = ? AND part = ?", costs)
            self._append(study_id, "closed", "")

    def enter_again(self, receipt: Receipt, patients: Iterable[str]) -> None:
        """Charges in full a study that went on after this copy of the ledger was made.

        One that the copy has never seen is charged to `patients`, and to all who have been in a study of its cohort.
        """
        study = receipt.study
        with self._transaction() as database:
            if self.study(study) is None:
                database.execute("INSERT INTO studies VALUES (?, ?, 0, '', NULL, NULL, 0)", (study, receipt.cohort))
                earlier = "SELECT patient FROM participants JOIN studies ON id = study WHERE cohort = ?"
                everyone = {*patients, *(key for (key,) in database.execute(earlier, (receipt.cohort,)))}
                rows = [(key, study, Part.TRAINING) for key in everyone]
                database.executemany("INSERT INTO participants VALUES (?, ?, ?)", rows)
            database.executemany("REPLACE INTO costs VALUES (?, ?, ?)", [(study, part, receipt.cost) for part in Part])
            database.execute("UPDATE studies SET round = max(round, ?) WHERE id = ?", (receipt.round, study))
            self._append(study, "charged again", f"in full, after a receipt for round {receipt.round}")

    def exclude(self, patient: str) -> None:
        with self._transaction() as database:
            database.execute("INSERT OR IGNORE INTO excluded VALUES (?)", (patient,))
            self._append("", "excluded", "one patient, from all later releases")

    def excluded(self) -> set[str]:
        return {patient for (patient,) in self._database.execute("SELECT patient FROM excluded")}

    def note(self, study_id: str, event: str, detail: str) -> None:
        with self._transaction():
            self._append(study_id, event, detail)

    def _append(self, study_id: str, event: str, detail: str) -> None:
        self._database.execute("INSERT INTO log (study, event, detail) VALUES (?, ?, ?)", (study_id, event, detail))

    def log(self) -> list[LogEntry]:
        return [LogEntry(*row) for row in self._database.execute("SELECT * FROM log ORDER BY id")]


def _finite(amount: float) -> float | None:
    return amount if math.isfinite(amount) else None
