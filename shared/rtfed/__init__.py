"""What all parties of a federated radiotherapy study agree on."""

import os

# Flower reads these when it is imported. Left on, it calls home and installs packages that a peer names.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] = "1"
