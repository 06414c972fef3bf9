"""A map split into its subunits, after EvoSeg (Zumbado-Corrales and Esquivel-Rodríguez 2021)."""
