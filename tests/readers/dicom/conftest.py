"""Small DICOM-RT files, written with pydicom alone so that they owe nothing to rtfed's own writer."""

import numpy as np
import pytest
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ImplicitVRLittleEndian, generate_uid

from rtfed.readers.dicom.discovery import find_records
from rtfed.schema.cohort_settings import CohortSettings, PlanSettings

CLASSES = {"RTSTRUCT": "481.3", "RTPLAN": "481.5", "RTDOSE": "481.2", "CT": "2", "PT": "128"}


class Export:
    """By default: a 20 x 20 x 18 mm box in a dose of 30 + 0.1 x + 0.2 y + 0.3 z Gy, all linked by references."""

    FRAME, STRUCTURES, PLAN = "1.2.1", "1.2.2", "1.2.3"

    def __init__(self, folder):
        self.folder, self.notes = folder, []

    @staticmethod
    def item(**values):
        """Leaves out what is None."""
        dataset = Dataset()
        dataset.update({keyword: value for keyword, value in values.items() if value is not None})
        return dataset

    def refer(self, *uids):
        return [self.item(ReferencedSOPInstanceUID=uid) for uid in uids]

    @staticmethod
    def square(z, half=10, x=0, y=0):
        return [(x - half, y - half, z), (x + half, y - half, z), (x + half, y + half, z), (x - half, y + half, z)]

    def box(self, zs=(-7.5, -4.5, -1.5, 1.5, 4.5, 7.5), **place):
        return [self.square(z, **place) for z in zs]

    def save(self, name, modality, syntax=ImplicitVRLittleEndian, **values):
        defaults = {
            "SpecificCharacterSet": "ISO_IR 192",
            "SOPClassUID": f"1.2.840.10008.5.1.4.1.1.{CLASSES[modality]}",
            "SOPInstanceUID": generate_uid(entropy_srcs=[name]),
            "Modality": modality,
            "PatientID": "p1",
            "StudyInstanceUID": "1.2.0",
            "FrameOfReferenceUID": self.FRAME,
        }
        dataset = self.item(**defaults | values)
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = syntax
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(path, enforce_file_format=True)
        return path

    def structures(self, rois=None, name="rs", kind="CLOSED_PLANAR", frame=FRAME, **values):
        """`rois` has (name, contours) pairs, numbered from 1; None leaves an ROI out of the contour sequence."""
        numbered = list(enumerate(rois or [("Box", self.box())], 1))

        def contour(points):
            data = [round(float(value), 4) for value in np.ravel(points)]
            own = "POINT" if len(points) == 1 else kind
            return self.item(ContourGeometricType=own, NumberOfContourPoints=len(points), ContourData=data)

        defaults = {
            "SOPInstanceUID": self.STRUCTURES,
            "StructureSetROISequence": [
                self.item(ROINumber=number, ROIName=roi, ReferencedFrameOfReferenceUID=frame)
                for number, (roi, _) in numbered
            ],
            "ROIContourSequence": [
                self.item(ReferencedROINumber=number, ContourSequence=[*map(contour, contours)])
                for number, (_, contours) in reversed(numbered)
                if contours is not None
            ],
        }
        return self.save(name, "RTSTRUCT", **defaults | values)

    def plan(self, name="rp", uid=PLAN, status="APPROVED", fractions=10, gy=30, roi=None, **values):
        beams = [
            self.item(ReferencedBeamNumber=number, BeamMeterset=units) for number, units in ((1, 90), (2, 80), (3, 0))
        ]
        defaults = {
            "SOPInstanceUID": uid,
            "RTPlanLabel": name,
            "ApprovalStatus": status,
            "ReferencedStructureSetSequence": self.refer(self.STRUCTURES),
            "FractionGroupSequence": [
                self.item(FractionGroupNumber=1, NumberOfFractionsPlanned=fractions, ReferencedBeamSequence=beams)
            ],
            "DoseReferenceSequence": [
                self.item(DoseReferenceType="TARGET", TargetPrescriptionDose=gy, ReferencedROINumber=roi)
            ],
        }
        return self.save(name, "RTPLAN", **defaults | values)

    def pixels(self, stored, bits):
        return {
            "Rows": stored.shape[-2],
            "Columns": stored.shape[-1],
            "SamplesPerPixel": 1,
            "PhotometricInterpretation": "MONOCHROME2",
            "BitsAllocated": bits,
            "BitsStored": bits,
            "HighBit": bits - 1,
            "PixelRepresentation": 0,
            "PixelData": np.rint(stored).astype(f"<u{bits // 8}").tobytes(),
        }

    def dose(
        self,
        name="rd",
        times=1.0,
        plan=PLAN,
        beams=None,
        orientation=(1, 0, 0, 0, 1, 0),
        pixel_mm=(4, 4),
        offsets=range(0, 41, 4),
        absolute=False,
        **values,
    ):
        """The grid is centred on the origin, and 40 mm wide."""
        along_row, down_column = np.reshape(orientation, (2, 3))
        normal, offsets = np.cross(along_row, down_column), np.array(offsets, float)
        rows, columns = (np.arange(0, 40.1, step) for step in pixel_mm)
        corner = -20 * (along_row + down_column) - normal * offsets[-1] / 2
        k, j, i = (index[..., None] for index in np.meshgrid(offsets, rows, columns, indexing="ij"))
        gy = times * (30 + (corner + k * normal + j * down_column + i * along_row) @ [0.1, 0.2, 0.3])
        references = self.refer(plan)
        if beams:
            held = [self.item(ReferencedBeamNumber=number) for number in beams]
            references[0].ReferencedFractionGroupSequence = [
                self.item(ReferencedFractionGroupNumber=1, ReferencedBeamSequence=held)
            ]
        defaults = self.pixels(gy * 1e5, 32) | {
            "ImagePositionPatient": corner.tolist(),
            "ImageOrientationPatient": list(orientation),
            "PixelSpacing": list(pixel_mm),
            "NumberOfFrames": len(offsets),
            "GridFrameOffsetVector": (corner[2] + offsets * normal[2] if absolute else offsets).tolist(),
            "DoseGridScaling": 1e-5,
            "DoseUnits": "GY",
            "DoseSummationType": "BEAM" if beams else "PLAN",
            "ReferencedRTPlanSequence": references if plan else None,
        }
        return self.save(name, "RTDOSE", **defaults | values)

    def series(self, modality="CT", zs=(3, -3, 0), series="1.2.4", **values):
        """Each pixel stores 1000 + its slice's z."""
        defaults = {
            "SeriesInstanceUID": series,
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            "PixelSpacing": [2, 3],
            "RescaleSlope": 1,
            "RescaleIntercept": -1000,
        }
        return [
            self.save(
                f"{modality}{series}/{z}",
                modality,
                **self.pixels(np.full((4, 6), 1000 + z), 16) | defaults | {"ImagePositionPatient": [0, 0, z]} | values,
            )
            for z in zs
        ]

    def whole(self, folder="", **values):
        writers = {"rs": self.structures, "rp": self.plan, "rd": self.dose}
        return [write(name=folder + name, **values) for name, write in writers.items()]

    def records(self, use="approved", **settings):
        found = find_records(self.folder, CohortSettings(plans=PlanSettings(use=use, **settings)), self.notes.append)
        return {record.id: record for record in found}

    def load(self, use="approved", **settings):
        return self.records(use, **settings)["p1"].load()

    def dvh(self, use="approved", position=0, **settings):
        imaging = self.load(use, **settings).imaging
        return imaging.structures[position].region.dvh(imaging.dose)


@pytest.fixture
def export(tmp_path):
    return Export(tmp_path)
