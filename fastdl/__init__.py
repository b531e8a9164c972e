"""Fast dictionary learning and sparse coding: ``samples ≈ codes @ dictionary``."""

__version__ = "0.1.0"
