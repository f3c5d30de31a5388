"""The pneumonitis task."""

from collections.abc import Sequence
from pathlib import Path

from rtfed.dosimetry import radiomics
from rtfed.federation.protocol import Federation, Total
from rtfed.federation.task import Task
from rtfed.privacy.release import Release
from rtfed.schema.scores import Metric, Score, Scores
from rtfed.scores import binary
from rtfed.tasks.pneumonitis import explaining, model, report
from rtfed.tasks.pneumonitis.demo import demo, demo_sites
from rtfed.tasks.pneumonitis.features import Features, features_of, recipe
from rtfed.tasks.pneumonitis.model import Model, Predictor, Risk
from rtfed.tasks.pneumonitis.settings import Settings

_BASELINE_SHARE = 0.1
"""Of each baseline in the privacy budget, against 1 for the study's own model."""


class Pneumonitis(Task[Settings, Features, Model]):
    name = "pneumonitis"
    study_file = Path(__file__).with_name("study.toml")
    features_type = Features
    model_type = Model
    patient_files = ("tables/factors.csv",)
    feature_settings = staticmethod(recipe)
    features = staticmethod(features_of)
    fit = staticmethod(model.fit)
    adapt = staticmethod(model.adapt)
    predict = staticmethod(explaining.deliver)
    report = staticmethod(report.report)
    demo = staticmethod(demo)
    demo_sites = staticmethod(demo_sites)

    def defaults(self, *, private: bool) -> Settings:
        if private:
            return Settings(model="regional", baselines=("dvh",), noisy=True)
        baselines = ("regional", "dose", "clinical", "dvh", "dosiomic", "dosiomic_clinical")
        return Settings.model_validate({"model": "small", "baselines": baselines, "noisy": False})

    def metric(self, settings: Settings) -> Metric:
        return binary.AUC

    def reads(self, settings: Settings) -> list[str]:
        organ = "; or ".join(" and ".join(parts) for parts in settings.organ)
        columns = dict.fromkeys([*(one.column for one in settings.inputs), settings.endpoint])
        return [
            f"The contours of, and the planned 3D dose inside: {organ}",
            *["The contours of the GTV"] * settings.without_tumour,
            f"The clinical columns: {', '.join(columns)}",
        ]

    def notices(self, patients: Sequence[Features], settings: Settings) -> list[str]:
        wanted = any(name.startswith("dosiomic") for name in settings.members)
        missing = f"This site's patients will not count in the dosiomic baselines. {radiomics.INSTALL}"
        return [missing] if wanted and not radiomics.installed() else []

    def releases(self, settings: Settings) -> list[Release[Features]]:
        releases = []
        for number, name in enumerate(settings.members):
            member, share = model.member(name, settings), _BASELINE_SHARE if number else 1.0
            releases += member.releases(share)
            releases += [_scoring(key, member.risk(key), member.size, settings, share) for key in member.variants]
        return releases

    def score(self, fitted: Model, held_out: Federation, settings: Settings) -> Scores:
        """The study's own model under plain names, and every model under `NAME/MODEL`."""
        totals = {one.name: _histograms(one, held_out, settings) for one in model.predictors(fitted, settings)}
        scores = binary.scores(next(iter(totals.values())))
        for name, total in totals.items():
            scores |= binary.scores(total, f"/{name}")
        return scores

    def score_briefly(self, fitted: Model, held_out: Federation, settings: Settings) -> dict[str, Score]:
        auc = binary.auc(_histograms(model.predictors(fitted, settings)[0], held_out, settings))
        return {binary.AUC.name: auc} if auc else {}


def _histograms(predictor: Predictor, held_out: Federation, settings: Settings) -> Total:
    return held_out.sum(_scoring(predictor.name, predictor.risk, len(predictor.weights), settings), predictor.weights)


def _scoring(name: str, risk: Risk, size: int, settings: Settings, share: float = 1.0) -> Release[Features]:
    return binary.release(
        f"{name}: scores",
        lambda features, weights: (risk(features, weights), float(features.event)),
        parameters=size,
        noisy=settings.noisy,
        share=share,
    )


TASK = Pneumonitis()
