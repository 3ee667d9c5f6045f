"""Answer questions for every row of a table, alone or with a student, here or on Ray."""
