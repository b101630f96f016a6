"""OLD: until its last users have gone."""

from .._compilers.plan import Plan as Plan
from .._support.errors import Unusable as Unusable
