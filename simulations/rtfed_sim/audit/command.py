"""`rtfed audit`."""

from typing import Annotated

import typer

from rtfed.errors import RtfedError


def audit(
    study: Annotated[str, typer.Argument(help="A study file, or a task's name for its default study.")],
    trials: Annotated[int, typer.Option(min=20, help="Runs of the study with the planted patient, and without.")] = 200,
    patients: Annotated[int, typer.Option(min=50, help="The most generated patients for guessing membership.")] = 200,
) -> None:
    """Test a study's privacy guarantee from outside, on generated patients."""
    from rtfed.studies.registry import DEFAULT_DELTA, load_study
    from rtfed_sim.audit.audit import run_audit
    from rtfed_sim.audit.trials import CONFIDENCE, epsilon_at_least

    result = run_audit(load_study(study), trials=trials, patients=patients)
    print(f"Simulated patients. Promised by one site's own noise: epsilon {result.promised_epsilon:.2f}")
    for finding in result.findings:
        print(
            f"  {finding.part} part: epsilon at least {finding.epsilon_at_least:.2f} ({CONFIDENCE:.0%} confidence)."
            f" The planted patient was found in {finding.found} of {finding.trials} runs, and claimed in"
            f" {finding.false_alarms} without them."
        )
    if result.membership:
        print("Guessing who a model was trained on (AUC; 0.5 is chance):")
    for arm, auc in result.membership.items():
        text = f"{auc.value:.2f} (95%: {auc.low:.2f} to {auc.high:.2f})" if auc else "no score to go by"
        print(f"  {arm}: {text}")
    if result.broken:
        raise RtfedError("The gate leaks more than the study promises. Do not run studies with this installation.")
    if epsilon_at_least(trials, 0, trials, delta=DEFAULT_DELTA) <= result.promised_epsilon:
        raise RtfedError(f"{trials} trials cannot show a breach of so large an epsilon. Give more with --trials.")
    print("No breach of the promise was found.")
