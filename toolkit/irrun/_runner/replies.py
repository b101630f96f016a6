"""OLD: until its last users have gone."""

from .._compilers.replies import failure_in as failure  # noqa: F401
from .._support.errors import Unprepared as Unprepared
