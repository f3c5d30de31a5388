"""The shapes that all parties agree on: patients, studies, messages and model files."""
