"""The site's use cases, as a front end other than the commands calls them."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from rtfed.errors import InputError
from rtfed.studies.registry import load_study
from rtfed_client.service import SiteService

STUDY = load_study("outcome")


class Recorder:
    def __init__(self):
        self.heard = []

    def note(self, text):
        self.heard.append(text)

    def progress(self, items, description, total):
        self.heard.append((description, total))
        yield from items


@pytest.fixture
def service(hospital):
    return SiteService(hospital.home.folder)


def at_once(*calls):
    """Each in a thread of its own. Returns their futures, which are done."""
    barrier = Barrier(len(calls))
    with ThreadPoolExecutor(len(calls)) as pool:
        return [pool.submit(lambda call=call: (barrier.wait(), call())[1]) for call in calls]


def test_a_proposal_charges_nothing_and_another_thread_can_approve_it(hospital, service):
    proposal = service.prepare_approval(hospital.offer(STUDY).id[:6])
    assert (len(proposal.able), service.spending().studies) == (20, [])
    assert [study.state for study in service.studies()] == ["pending"]
    at_once(lambda: service.approve(proposal))[0].result()
    assert [(study.open, study.patients) for study in service.spending().studies] == [(True, 20)]


def test_threads_that_write_and_read_the_ledger_at_once_lose_nothing(hospital, service):
    hospital.approved(STUDY)
    exclusions = [lambda n=n: service.exclude(f"P{n}") for n in range(1, 5)]
    done = [future.result() for future in at_once(*exclusions, service.log, service.studies, service.spending)]
    assert done[:4] == [1] * 4
    assert service.spending().excluded == 4


def test_of_two_threads_that_approve_one_study_one_is_refused(hospital, service):
    proposal = service.prepare_approval(hospital.offer(STUDY).id)
    errors = [future.exception() for future in at_once(*[lambda: service.approve(proposal)] * 2)]
    assert [str(error) for error in errors if error] == ["This study is approved already."]
    assert [entry.event for entry in service.log()].count("approved") == 1


def test_two_threads_cannot_both_spend_the_last_of_a_budget(hospital, service):
    hospital.home.policy_file.write_text("reply_step_seconds = 0\nlifetime_epsilon = 8\n")
    proposals = [service.prepare_approval(hospital.offer(STUDY).id) for _ in range(2)]
    done = at_once(*(lambda proposal=proposal: service.approve(proposal) for proposal in proposals))
    assert sum(isinstance(future.exception(), InputError) for future in done) == 1
    assert sorted(study.state for study in service.studies()) == ["approved", "pending"]
    assert service.spending().largest_share <= 1


def test_the_service_itself_refuses_to_leave_patients_out_unasked(hospital, service):
    hospital.home.policy_file.write_text("reply_step_seconds = 0\nlifetime_epsilon = 2\n")
    proposal = service.prepare_approval(hospital.offer(STUDY).id)
    with pytest.raises(InputError, match="cannot afford"):
        service.approve(proposal)
    service.approve(proposal, leave_out=True)
    assert [study.patients for study in service.spending().studies] == [0]


def test_each_service_reports_to_its_own_sink_and_prints_nothing(hospital, capsys):
    study, sinks = hospital.offer(STUDY).id, [Recorder(), Recorder()]
    capsys.readouterr()
    services = [SiteService(hospital.home.folder, sink) for sink in sinks]
    for future in at_once(*(lambda service=service: service.prepare_approval(study) for service in services)):
        future.result()
    assert [sink.heard.count("Timing the study on generated patients") for sink in sinks] == [1, 1]
    assert tuple(capsys.readouterr()) == ("", "")
