"""A patient's targets, used and ignored, as every page about them shows them first."""

from rtfed.report.page import Block, Text
from rtfed.schema.patient import Imaging, Patient
from rtfed.schema.target_verdict import still_doubtful


def target_lines(patient: Patient) -> list[str]:
    """A sentence each for the targets used, ignored and in doubt. None for a patient without contours."""
    return lines_of(patient.imaging) if patient.imaging else []


def target_blocks(patient: Patient) -> list[Block]:
    return [Text("\n".join(lines))] if (lines := target_lines(patient)) else []


def lines_of(imaging: Imaging) -> list[str]:
    verdicts, doses_gy = imaging.target_verdicts, [(s.name, s.prescription_gy) for s in imaging.structures]
    reasons = {verdict.name: f" ({verdict.why})" for verdict in verdicts if verdict.status != "ignored"}
    prescribed = sorted(((name, gy) for name, gy in doses_gy if gy), key=lambda target: -target[1])
    used = [f'"{name}" at {gy:g} Gy{reasons.get(name, "")}' for name, gy in prescribed]
    ignored = [f'"{v.name}" ({v.why})' for v in verdicts if v.status == "ignored" and (v.name, None) in doses_gy]
    ignored += [f'"{v.name}" ({v.why})' for v in verdicts if v.status == "ignored" and v.name not in dict(doses_gy)]
    doubtful = [f'"{verdict.name}" ({verdict.why})' for verdict in still_doubtful(verdicts, doses_gy)]
    lines = [f"Targets used: {'; '.join(used) or 'none'}.", f"Targets ignored: {'; '.join(ignored) or 'none'}."]
    return [*lines, f"Targets in doubt: {'; '.join(doubtful)}."] if doubtful else lines
