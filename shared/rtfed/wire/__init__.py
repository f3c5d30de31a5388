"""What travels between the coordinator and the sites, and the keys that sign it."""
