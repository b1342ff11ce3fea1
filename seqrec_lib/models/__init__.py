"""Models: each is a function from histories to a row of scores over the catalogue."""
