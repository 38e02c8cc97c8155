"""Known labels, and what is measured against them: `engine evaluate` and `engine tune`. Training builds on this."""
