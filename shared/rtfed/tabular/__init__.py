"""What describe, outcome and survival share: studies on one row of numbers for each patient."""
