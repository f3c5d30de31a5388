"""What a task is, and the federation that it is fitted against."""
