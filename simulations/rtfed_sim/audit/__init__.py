"""Tests the privacy guarantee from outside, as an attacker would."""
