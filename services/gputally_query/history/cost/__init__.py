"""Puts prices on GPU-hours. Rates are applied when a question is asked, so nothing about money is stored."""
