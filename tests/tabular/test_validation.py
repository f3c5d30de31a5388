"""What a study's report says of a model's validation, against statsmodels and scikit-learn on the rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.stats.meta_analysis import combine_effects

from rtfed.federation.local import LocalFederation
from rtfed.federation.task import Fitted, Results
from rtfed.privacy.release import Part
from rtfed.readers.cohort import find_patients
from rtfed.report.page import Plot, Table, Text
from rtfed.schema.scores import mean_score
from rtfed.studies.extraction import extract
from rtfed.studies.registry import changed, load_study, load_task, settings_of

TASK = load_task("outcome")


def predictors(frame):
    return pd.get_dummies(frame[["age", "male", "stage", "dose"]], drop_first=True).astype(float)


def peer(frame):
    fitted = make_pipeline(StandardScaler(), LogisticRegression(C=0.2, tol=1e-8)).fit(predictors(frame), frame.dead)
    return lambda rows: fitted.decision_function(predictors(rows))


def slope_of(logits, events):
    fitted = sm.Logit(np.asarray(events), sm.add_constant(logits)).fit(disp=False)
    return fitted.params[1], fitted.bse[1]


def exact_study(runs, frame, settings="", part=Part.TRAINING):
    study = changed(load_study(runs.study("outcome", settings)), privacy="none")
    cases = extract(TASK, settings_of(study), find_patients(runs.table(frame), columns=study.table)).cases
    rows = {case.id: case.features for case in cases}
    sites = {name: {part: [rows[key] for key in own.patient_id]} for name, own in frame.groupby("centre")}
    return study, settings_of(study), LocalFederation(sites)


def reported(study, model, scores, /, **more):
    blocks = TASK.report(Results({"federated": scores}, {"federated": Fitted(model, settings_of(study))}, **more))
    tables = {block.name: pd.DataFrame(block.rows) for block in blocks if isinstance(block, Table)}
    figures = {block.name for block in blocks if isinstance(block, Plot)}
    return tables, figures, " ".join(block.text for block in blocks if isinstance(block, Text))


def test_left_out_sites_and_their_pooled_slope_are_those_of_scikit_learn_and_statsmodels(runs, patients):
    study, settings, sites = exact_study(runs, patients, "leave_one_site_out = 5")
    tables, figures, _ = reported(study, TASK.fit(sites, settings), {})
    slopes = []
    for (name, own), row in zip(patients.groupby("centre"), tables["left-out-sites"].to_numpy(), strict=True):
        logits = peer(patients[patients.centre != name])(own)
        slopes.append(slope_of(logits, own.dead))
        expected = roc_auc_score(own.dead, logits), slopes[-1][0], own.dead.sum() / expit(logits).sum()
        level = sm.GLM(own.dead, np.ones(len(own)), sm.families.Binomial(), offset=logits).fit().params.iloc[0]
        assert row[1] == name
        assert list(row[[2, 5, 8, 11]]) == pytest.approx([*expected, level], abs=0.003)
    values, errors = np.transpose(slopes)
    pooled = tables["left-out-sites-pooled"].set_index(1)
    theirs = combine_effects(values, errors**2, method_re="pm")
    assert pooled[3]["Calibration slope"] == pytest.approx(theirs.mean_effect_re, abs=0.003)
    assert list(pooled[7]) == ["logit", "own", "log", "own"]
    assert "model-left-out-sites" in figures


def test_a_site_without_events_is_named_and_left_out_of_the_pooled_estimate(runs, patients):
    patients.loc[patients.centre == "North", "dead"] = 0
    study, settings, sites = exact_study(runs, patients, "leave_one_site_out = 3")
    model = TASK.fit(sites, settings)
    tables, _, text = reported(study, model, {})
    assert tables["left-out-sites"].set_index(1).loc["North"].drop(0).isna().all()
    assert set(tables["left-out-sites-pooled"][2]) == {2}
    assert "missing from the pooled estimate" in text
    first_release = replace(model, left_out_scores=model.left_out_scores[:, :, :2])
    assert list(reported(study, first_release, {})[0]["left-out-sites-pooled"][1]) == ["AUC"]


def test_in_development_the_slope_is_that_of_refitting_without_each_patient_and_the_level_is_no_evidence(
    runs, patients
):
    few = patients[::6].reset_index(drop=True)
    study, settings, sites = exact_study(runs, few)
    model = TASK.fit(sites, settings)
    scores = TASK.validate(model, sites, settings)
    x = StandardScaler().fit_transform(predictors(few))
    whole = LogisticRegression(C=0.2, tol=1e-8).fit(x, few.dead)
    risks = whole.predict_proba(x)[:, 1]
    centre, logits = np.average(x, axis=0, weights=risks * (1 - risks)), []
    for place in range(len(few)):  # The level, at the centre, is kept.
        refitted = LogisticRegression(C=0.2).fit(np.delete(x, place, axis=0), few.dead.drop(place))
        logits.append(whole.decision_function([centre])[0] + (x[place] - centre) @ refitted.coef_[0])
    assert scores["calibration_slope"].value == pytest.approx(slope_of(np.array(logits), few.dead)[0], abs=0.03)
    assert slope_of(logit(risks), few.dead)[0] > scores["calibration_slope"].value + 0.3
    assert "right by construction" in reported(study, model, scores)[2]


def test_an_evaluation_has_the_figures_of_the_new_sites_and_none_of_the_left_out_ones(runs, patients):
    old, new = patients[::2], patients[1::2]
    study, settings, sites = exact_study(runs, old, "leave_one_site_out = 3\nby_centre = true")
    model = TASK.fit(sites, settings)
    *_, new_sites = exact_study(runs, new.assign(centre="new " + new.centre), part=Part.HELD_OUT)
    evaluation = changed(study, evaluate_only=True, start_from="0" * 64)
    scores, names = TASK.evaluate(model, new_sites, settings), sorted(set("new " + new.centre))
    tables, figures, text = reported(evaluation, model, scores, study=evaluation, sites=names)
    logits = peer(old)(new)
    slope, error = slope_of(logits, new.dead)
    assert (scores["calibration_slope"].value, scores["calibration_slope"].error) == pytest.approx(
        (slope, error), abs=0.002
    )
    threshold, benefit = tables["model-decision-curve"].iloc[-3, :2].astype(float) / np.array([100, 1])
    treated = new.dead[expit(logits) >= threshold]
    assert benefit == pytest.approx((treated.sum() - (1 - treated).sum() * threshold / (1 - threshold)) / len(new))
    assert list(tables["sites-evaluated"][1]) == names
    assert {"model-roc-and-calibration", "model-decision-curve", "model-sites-evaluated"} <= figures
    assert "left-out-sites" not in tables
    assert "external validation" in text
    assert "by construction" not in text


def test_a_site_gets_no_score_or_curve_from_a_handful_of_held_out_patients(runs, patients):
    study, settings, sites = exact_study(runs, patients)
    model, rows = TASK.fit(sites, settings), sites.patients(frozenset({Part.TRAINING}))[:8]
    scores = TASK.score(model, LocalFederation.of(held_out=rows), settings)
    assert "auc" in scores
    tables, figures, text = reported(study, model, scores, held_out=rows)
    assert not {"models", "model-decision-curve", "model-roc-and-calibration"} & {*tables, *figures}
    assert "too few for any score" in text
    at_five_sites = {name: mean_score([score] * 5) for name, score in scores.items()}
    assert "models" not in reported(study, model, at_five_sites, held_out=rows, sites="ABCDE", comparison="Dealt.")[0]
