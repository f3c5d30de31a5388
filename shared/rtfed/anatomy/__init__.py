"""Organs under their TG-263 names, and what clinics call them."""
