"""DICOM-RT exports: structure sets, plans, doses, CT and PET."""
