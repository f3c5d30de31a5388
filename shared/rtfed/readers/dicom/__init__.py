"""DICOM-RT exports: structure sets, plans, doses, CT and PET."""

from rtfed.readers.dicom.discovery import find_records
from rtfed.readers.dicom.patients import DoubtfulDose

__all__ = ["DoubtfulDose", "find_records"]
