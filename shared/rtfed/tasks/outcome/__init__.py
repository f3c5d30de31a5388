"""Any yes-no endpoint, from DVH and clinical columns."""
