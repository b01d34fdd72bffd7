"""Pure rules, with no I/O: the catalogue, the states and fit."""
