"""Each paper's experiment: its figures, its tables, and a verdict on each of its claims."""
