"""Images as samples: patches, and restoration by their sparse codes."""

from fastdl.image._dct import overcomplete_dct
from fastdl.image._denoise import denoise, learn_dictionary
from fastdl.image._inpaint import inpaint
from fastdl.image._noise import estimate_sigma
from fastdl.image._patches import assemble_patches, extract_patches

__all__ = [
    "assemble_patches",
    "denoise",
    "estimate_sigma",
    "extract_patches",
    "inpaint",
    "learn_dictionary",
    "overcomplete_dct",
]
