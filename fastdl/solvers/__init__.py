"""Iterations. A solver makes decisions, and leaves every pass over the samples to a backend."""
