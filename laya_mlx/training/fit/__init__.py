"""`fit`: a frozen encoder, and a small head for each question."""
