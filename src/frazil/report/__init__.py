"""Results as figures, and figures as one self-contained page."""
