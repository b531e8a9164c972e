"""Complete dictionaries, by finding sparse directions on the sphere (Sun, Qu and Wright, 2015)."""

from fastdl.sphere._logcosh import LogCosh
from fastdl.sphere._minimize import Minimum, minimize
from fastdl.sphere._recover import Recovery, recover

__all__ = ["LogCosh", "Minimum", "Recovery", "minimize", "recover"]
