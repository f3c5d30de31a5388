"""The dose per fraction for the last third of a lung course, from a learned environment and a deep Q-network."""
