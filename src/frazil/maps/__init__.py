"""Operations on maps. Arrays are (z, y, x) and cubic, or (1, y, x) for a 2D class; the centre is index N//2."""
