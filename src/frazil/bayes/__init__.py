"""Scheres's regularised-likelihood method (J. Mol. Biol. 415, 2012): one EM loop for every job."""
