"""Questions about the past, and the upkeep of the tables that answer them."""
