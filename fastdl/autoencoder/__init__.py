"""The ReLU autoencoder of Rangamani et al. (2017), and a way to train it that finds the atoms."""

from fastdl.autoencoder._decomposition import Decomposition, decompose
from fastdl.autoencoder._loss import Loss

__all__ = ["Decomposition", "Loss", "decompose"]
