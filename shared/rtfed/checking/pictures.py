"""The pictures of a check: each organ's DVHs overlaid, and slices through doubtful patients. Both are plain SVG."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from rtfed.arrays import BoolArray, FloatArray
from rtfed.checking.outliers import FEWEST_PATIENTS
from rtfed.checking.remarks import some_of
from rtfed.checking.sections import Section
from rtfed.report.dvh import COLOURS, Curve, dvh_grid
from rtfed.report.page import Plot
from rtfed.terminal import printable

MOST_ORDINARY_CURVES = 60
_IN_A_ROW = 4
_OUTLIER_COLOURS = [colour for colour in COLOURS if colour != "#7f7f7f"]
_LEGEND_LETTERS = 120
_QUESTION_COLOURS = "#0047ff", "#009e4f", "#c000c0"
_TILE, _LINE = 240, 15
"""In pixels."""


def dvh_rows(
    curves_gy: Mapping[str, Mapping[str, FloatArray]], outliers: Mapping[str, Sequence[str]]
) -> Iterator[Plot]:
    """Both mappings are by organ. Each row of charts has its own legend of outliers."""
    organs = list(curves_gy)
    tops_gy = [curve[0] for by_patient in curves_gy.values() for curve in by_patient.values()]
    highest_gy = max(float(np.percentile(tops_gy, 95)), 1.0) if tops_gy else 1.0
    for row in (organs[start : start + _IN_A_ROW] for start in range(0, len(organs), _IN_A_ROW)):
        colours = _legend([patient_id for organ in row for patient_id in outliers[organ]])
        panels = []
        for organ in row:
            by_patient = curves_gy[organ]
            ordinary = sorted((gy for id_, gy in by_patient.items() if id_ not in outliers[organ]), key=np.sum)
            shown = np.unique(np.linspace(0, len(ordinary) - 1, MOST_ORDINARY_CURVES).round().astype(int))
            grey = "#6b768540" if len(shown) > 15 else "#6b768599"
            curves = [Curve(ordinary[rank], grey) for rank in shown]
            for id_ in outliers[organ]:
                curves.append(Curve(by_patient[id_], colours.get(id_, "#111"), id_ if id_ in colours else ""))
            panels.append((f"{organ} ({len(by_patient)})", curves))
        named = [f"{organ}: {some_of(outliers[organ])}." for organ in row if outliers[organ]]
        caption = [f"Outliers of {' '.join(named)}"] if named else []
        if few := [organ for organ in row if len(curves_gy[organ]) < FEWEST_PATIENTS]:
            caption.append(f"Too few patients to tell outliers of {', '.join(few)}.")
        yield dvh_grid(panels, highest_gy, " ".join(caption) or "No outliers.")


def _legend(patient_ids: Sequence[str]) -> dict[str, str]:
    """A colour for as many as one line has room for. The others are black, and the caption names them."""
    distinct = list(dict.fromkeys(patient_ids))
    fitting = int(np.searchsorted(np.cumsum([len(id_) + 6 for id_ in distinct]), _LEGEND_LETTERS))
    return dict(zip(distinct[:fitting], _OUTLIER_COLOURS[:-1], strict=False))


def section_rows(sections: Mapping[str, Section], reasons: Mapping[str, str]) -> Iterator[Plot]:
    """Both mappings are by patient."""
    patient_ids = list(sections)
    for row in (patient_ids[start : start + _IN_A_ROW] for start in range(0, len(patient_ids), _IN_A_ROW)):
        height = _TILE + _LINE * (1 + max(len(sections[id_].in_question) for id_ in row))
        size = {"width": str(_TILE * len(row)), "height": str(height), "viewBox": f"0 0 {_TILE * len(row)} {height}"}
        svg = Element("svg", size, xmlns="http://www.w3.org/2000/svg", style="font: 12px sans-serif; fill: #1c2430")
        for place, id_ in enumerate(row):
            _tile(SubElement(svg, "svg", x=str(place * _TILE), width=str(_TILE - 6)), id_, sections[id_])
        yield Plot(tostring(svg), " ".join(f"{id_}: {reasons[id_]}" for id_ in row))


def _tile(tile: Element, patient_id: str, section: Section) -> None:
    rows, columns = section.body.shape
    height_mm, width_mm = np.multiply(section.pixel_mm, (rows + 2, columns + 2))
    scale = (_TILE - _LINE - 10) / max(height_mm, width_mm)
    width, height = width_mm * scale, height_mm * scale
    box = {"y": f"{(_TILE + _LINE - height) / 2:.0f}", "width": f"{width:.0f}", "height": f"{height:.0f}"}
    stretched = {"preserveAspectRatio": "none"}
    picture = SubElement(tile, "svg", box | stretched, viewBox=f"-1 -1 {columns + 2} {rows + 2}", fill="none")
    lines = [(patient_id, "#1c2430", 12)]
    if section.dose_gy is not None and (top_gy := float(np.nan_to_num(section.dose_gy).max())) > 0:
        SubElement(
            picture, "image", stretched, width=str(columns), height=str(rows), href=_png(section.dose_gy / top_gy)
        )
        lines.append((f"Dose up to {top_gy:.3g} Gy", "#515c6b", _TILE + 10))
    _outline(picture, section.body, "#8a94a2", 1)
    _outline(picture, section.targets, "#111", 1.2)
    for number, ((name, mask), colour) in enumerate(zip(section.in_question, _QUESTION_COLOURS, strict=False), 1):
        _outline(picture, mask, colour, 2)
        lines.append((name if mask.any() else f"{name} (in other slices)", colour, _TILE + 10 + number * _LINE))
    for text, colour, y in lines:
        label = SubElement(tile, "text", {"font-weight": "bold"} if y == 12 else {}, x="2", y=str(y), fill=colour)
        label.text = printable(text)  # XML has no way to write a control character.


def _outline(picture: Element, mask: BoolArray, colour: str, width: float) -> None:
    from contourpy import contour_generator

    lines = contour_generator(z=np.pad(mask, 1).astype(float), line_type="Separate").lines(0.5)
    path = "".join("M" + " ".join(f"{x - 0.5:g},{y - 0.5:g}" for x, y in np.asarray(line)) for line in lines)
    style = {"stroke-width": str(width), "vector-effect": "non-scaling-stroke"}
    SubElement(picture, "path", style, d=path, stroke=colour)


def _png(share: FloatArray) -> str:
    """From white for no dose to dark orange for the highest. Outside the dose grid it is pale blue."""
    from matplotlib import colormaps, image

    colours = colormaps["Oranges"].resampled(32).with_extremes(bad="#dbe9f6", under="white")
    image.imsave(
        png := io.BytesIO(), share, vmin=0.01, vmax=1.35, cmap=colours, format="png", metadata={"Software": ""}
    )
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
