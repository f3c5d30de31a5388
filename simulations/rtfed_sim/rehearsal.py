"""A study run once as the coordinator would see it: to check it beforehand, or if it has no arms to compare."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rtfed.errors import InputError
from rtfed.events import say
from rtfed.privacy.release import Aside, Part
from rtfed.schema.study import Study
from rtfed.studies.extraction import Case, extract
from rtfed.studies.new_patients import none_usable
from rtfed.studies.registry import load_task, settings_of
from rtfed.studies.starting import Start
from rtfed.wire.keys import Keys
from rtfed_client.patients import Pseudonyms
from rtfed_server.outlook import plan_lines, usual_sites
from rtfed_server.results import Made, fit_and_score, main_score, write_results
from rtfed_sim.arms import Setup
from rtfed_sim.consortium import SiteCases
from rtfed_sim.options import Options
from rtfed_sim.output import NOT_PRIVATE
from rtfed_sim.population import gather, with_demo_settings


def _run(study: Study, sites: dict[str, SiteCases], setup: Setup, seed: int = 0) -> Made:
    return setup.run(study, sites, lambda federation: fit_and_score(study, federation), seed)


def check_lines(study: Study, start: Start | None, site_count: int | None) -> Iterator[str]:
    """The plan, and then the score of a rehearsal on generated patients."""
    count = site_count or usual_sites(study)
    yield from plan_lines(study, count)
    study, task, settings = study.among(count), load_task(study.task), settings_of(study)
    extraction = extract(task, settings, task.demo(settings, 0))
    if not extraction.cases:
        raise InputError(f"The rehearsal has no generated patients. {none_usable(extraction.left_out)}")
    sites = {f"site-{n + 1}": _parts(extraction.cases[n::count], study.held_out_share) for n in range(count)}
    made = _run(study, sites, Setup(start.file.model if start else None))
    yield f"\nA rehearsal on {len(extraction.cases)} simulated patients at {count} sites ran to its end."
    if score := main_score(study, made.scores):
        yield f"{score} Real patients will score otherwise."
    if not study.evaluate_only:
        yield "To learn whether it will answer at your sites' sizes, add: --patients 12,40,90"


def _parts(cases: Sequence[Case], held_out: float) -> SiteCases:
    split = Pseudonyms(Keys(bytes(32)))
    return {part: [case for case in cases if split.part(case.id, held_out) == part] for part in Part}


def has_no_arms(study: Study, options: Options) -> bool:
    """An evaluation; or a study that scores itself on its training patients, and is given no others."""
    nobody_else = not (study.held_out or options.test_data or options.folds)
    return study.evaluate_only or (nobody_else and load_task(study.task).validates_on_all)


def simulate_once(study: Study, options: Options, start: Start | None, out: Path) -> str:
    """Writes the coordinator's report, and returns what to print."""
    if options.test_data or options.folds or options.sweep or options.repeats > 1:
        if study.evaluate_only:
            raise InputError("An evaluation scores all of --data once, so it takes no --test-data, --folds or --sweep.")
        raise InputError("The study holds nobody out, so --sweep and --repeats need --test-data or --folds.")
    if not study.evaluate_only:
        say(f"The study holds nobody out, so it has no arms to compare. It runs once, as {study.arm}.")
    study = with_demo_settings(study, options)
    dealt = gather(study.model_copy(update={"held_out": 0.5}), options).folds[0]
    part = Part.HELD_OUT if study.evaluate_only else Part.TRAINING
    sites: dict[str, SiteCases] = {
        site.name: {part: [*site.training, *site.held_out], Aside.LEFT_OUT: site.counted} for site in dealt
    }
    study = study.among(len(sites))
    made = _run(study, sites, Setup(start.file.model if start else None, options.runtime), options.seed)
    label = f"{NOT_PRIVATE} The patients are simulated." if options.simulated_data else NOT_PRIVATE
    page = write_results(study, list(sites), made, start, out, simulation=label, simulated_data=options.simulated_data)
    return f"{main_score(study, made.scores)}{' (simulated data)' if options.simulated_data else ''}\nReport: {page}"
