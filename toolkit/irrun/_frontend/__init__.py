"""All that a front end needs of the toolkit besides its public names. The widgets import nothing else.

These objects decide what there is to show, and give it as plain values. They start no thread and know no widget. Ops go
by name, or by position in `Subject.nodes`.
"""

from .._formats.dumps.model import Dump
from .._formats.input_files import Word, is_word, read_words
from .._support.cancel import Cancelled, Token, checkpoint
from .._support.errors import ParseError
from .._support.text import count, escape, one_line, shorten
from .._views.drawing import draw
from .._views.drawing.explorer import Explorer
from .culprits import CulpritCard, Search
from .evidence import Evidence, Finding
from .passes import Pipeline
from .sharing import Redactor, save_page
from .sheet import Sheet
from .sides import Sides
from .sources import Sources
from .stepping import Inspected, StepSession, Stop
from .subject import Subject
from .tensors import TensorView
from .triage import Groups
from .work_arounds import WorkAroundCard, WorkAroundState
