"""Scalar formulas that the compiled backends share. They keep the precision of their input."""
