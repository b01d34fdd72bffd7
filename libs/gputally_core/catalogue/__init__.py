"""What each GPU model is, however a source spells it."""
