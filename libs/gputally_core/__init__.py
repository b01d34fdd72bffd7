"""Pure rules, with no I/O: the catalogue, the tally, its invariants and fit."""
