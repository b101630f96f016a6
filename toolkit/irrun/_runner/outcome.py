"""Until its last users have gone."""

from .._judge.outcome import UNKNOWN as UNKNOWN
from .._judge.outcome import Outcome as Outcome
from .._judge.outcome import unknown as unknown

FAILED_CHECK = "mismatch | check"
