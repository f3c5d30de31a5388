"""Time to an event after radiotherapy."""
