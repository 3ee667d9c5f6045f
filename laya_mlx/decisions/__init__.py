"""What programs do with answers: gate, rank, fill a schema, shortlist, fall back."""
