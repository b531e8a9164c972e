"""The ReLU autoencoder of Rangamani et al. (2017), and a way to train it that finds the atoms."""

from fastdl.autoencoder._decomposition import Decomposition, decompose
from fastdl.autoencoder._loss import Loss
from fastdl.autoencoder._theory import action_error, paper_constants, support_recovery_rate
from fastdl.autoencoder._trainer import Trainer
from fastdl.autoencoder._training import Descent, Training, full_batch_descent, train
from fastdl.solvers.autoencoder import State

__all__ = [
    "Decomposition",
    "Descent",
    "Loss",
    "State",
    "Trainer",
    "Training",
    "action_error",
    "decompose",
    "full_batch_descent",
    "paper_constants",
    "support_recovery_rate",
    "train",
]
