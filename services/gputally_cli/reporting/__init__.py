"""Shows a report as text or as a page, and sends it by e-mail."""
