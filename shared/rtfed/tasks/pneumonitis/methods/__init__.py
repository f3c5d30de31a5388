"""The ways of predicting: HybridNet, the logistic models, and the dosiomic baselines."""
