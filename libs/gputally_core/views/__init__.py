"""Sums and answers over whole sources and the site."""
