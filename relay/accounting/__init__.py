"""What is recorded of a request: its row, its cost and what it adds to the totals."""
