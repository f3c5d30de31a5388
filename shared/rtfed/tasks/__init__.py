"""The built-in tasks, one folder each, found through the `rtfed.tasks` entry points."""
