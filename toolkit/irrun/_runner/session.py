"""OLD: until its last users have gone."""

from .._compilers.session import Session as Session
from .._compilers.session import Watched as Watched
