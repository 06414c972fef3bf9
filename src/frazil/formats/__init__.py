"""Files to and from the types in `frazil.data`. Every foreign convention ends here."""
