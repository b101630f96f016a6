"""What changed between two programs, in sentences.

`programs` aligns the two by their structure. `ops` has the changes to their dataflow, and `census`, `wording` and
`symbols` those to the rest of their files.
"""

from .ops import Change
from .programs import Changes, changes_between

__all__ = ["Change", "Changes", "changes_between"]
