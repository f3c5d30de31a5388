"""A logarithm must not cost a study its zeros: those who never smoked are no random part of a cohort."""

from collections.abc import Iterable

from rtfed.errors import InputError
from rtfed.schema.columns import TableSchema
from rtfed.schema.derived import NO_LOGARITHM, Clinical
from rtfed.schema.study import Study


def refuse_possible_zeros(study: Study) -> None:
    """For real sites, whose values the coordinator cannot see. An evaluation has to take its model's columns."""
    table = study.table
    for name, column in table.columns.items() if not study.evaluate_only else ():
        if column.log and column.if_invalid == "leave-out":
            lowest, _ = table.columns[column.log].range or (0.0, 0.0)
            bounds = [rule.at_least for rule in table.eligible if rule.column == column.log]
            least = max([lowest, *(bound for bound in bounds if isinstance(bound, float))])
            if least + column.plus <= 0:
                raise InputError(f"{column.log} may be {least:g}, {_remedy(name, table)}")


def refuse_zeros(study: Study, rows: Iterable[Clinical]) -> None:
    """For patients at hand."""
    lost = [
        flaw.column for row in rows for flaw in row.flaws if (flaw.cause, flaw.effect) == (NO_LOGARITHM, "left out")
    ]
    if lost and not study.evaluate_only:
        source, count = study.table.columns[lost[0]].log, lost.count(lost[0])
        raise InputError(f"{source} is 0 or less for {count} of the patients, {_remedy(lost[0], study.table)}")


def _remedy(name: str, table: TableSchema) -> str:
    return (
        f"which has no logarithm, so {name} would leave such patients out. For log(x + 1), give it plus = 1."
        f" To do so on purpose, add a rule of eligibility with at_least for {table.columns[name].log}."
    )
