"""The DVH models, their band, and the advice that follows from them."""
