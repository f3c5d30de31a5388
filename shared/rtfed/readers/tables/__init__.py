"""Clinical tables: `files` gives cells, `layout` finds the patients' rows, and `clinical` reads a study's columns."""
