"""The pneumonitis task."""

from collections.abc import Sequence
from pathlib import Path

from rtfed.dosimetry import radiomics
from rtfed.federation.task import DemoSites, Task
from rtfed.schema.patient import Record
from rtfed.schema.scores import Metric
from rtfed.scores import binary
from rtfed.tasks.pneumonitis import model, predict, report
from rtfed.tasks.pneumonitis.features import Features, features_of, recipe
from rtfed.tasks.pneumonitis.model import Model
from rtfed.tasks.pneumonitis.settings import Settings


class Pneumonitis(Task[Settings, Features, Model]):
    name = "pneumonitis"
    study_file = Path(__file__).with_name("study.toml")
    features_type = Features
    model_type = Model
    patient_files = ("tables/factors.csv",)
    feature_settings = staticmethod(recipe)
    features = staticmethod(features_of)
    releases = staticmethod(model.releases)
    fit = staticmethod(model.fit)
    adapt = staticmethod(model.adapt)
    score = staticmethod(model.score)
    score_briefly = staticmethod(model.score_briefly)
    prediction = staticmethod(predict.prediction)
    predict = staticmethod(predict.predict)
    report = staticmethod(report.report)

    def defaults(self, *, private: bool) -> Settings:
        if private:
            return Settings(model="regional", baselines=("dvh",), noisy=True)
        baselines = ("regional", "dose", "clinical", "dvh", "dosiomic", "dosiomic_clinical")
        return Settings.model_validate({"model": "small", "baselines": baselines, "noisy": False})

    def metric(self, settings: Settings) -> Metric:
        return binary.AUC

    def reads(self, settings: Settings) -> list[str]:
        organ = "; or ".join(" and ".join(parts) for parts in settings.organ)
        columns = dict.fromkeys([*(item.column for item in settings.inputs), settings.endpoint])
        return [
            f"The contours of, and the planned 3D dose inside: {organ}",
            *(["The contours of the GTV"] if settings.without_tumour else []),
            f"The clinical columns: {', '.join(columns)}",
        ]

    def notices(self, patients: Sequence[Features], settings: Settings) -> list[str]:
        wanted = any(name.startswith("dosiomic") for name in settings.members)
        missing = f"This site's patients will not count in the dosiomic baselines. {radiomics.INSTALL}"
        return [missing] if wanted and not radiomics.installed() else []

    def demo(self, settings: Settings, seed: int) -> list[Record]:
        from rtfed.tasks.pneumonitis import demo  # A real site never loads the simulator.

        return demo.records(settings, seed, demo.PATIENTS)

    def demo_sites(self, settings: Settings, seed: int) -> DemoSites:
        from rtfed.tasks.pneumonitis import demo

        return demo.sites(settings, seed)


TASK = Pneumonitis()
