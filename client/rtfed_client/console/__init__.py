"""`rtfed client console`. Each screen only asks, calls the service and shows."""
