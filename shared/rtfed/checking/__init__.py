"""`rtfed check`: who is usable, who is not and why. Nothing here leaves the site, and nothing changes a value."""
