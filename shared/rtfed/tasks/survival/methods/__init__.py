"""The two regressions of a time, their scores, and the ranges of the what-if curves."""
