"""The promises as a plain program, which knows nothing of Redis. Each file is one subject of it."""

from .admission import Admission
from .attempts import Attempts
from .ends import Ends
from .inner_writes import InnerWrites
from .repeats import Repeats
from .settling import Settling
from .undoing import Undoing
from .verdicts import Verdicts
from .waits import Waits


class Model(Ends, Admission, Attempts, Waits, Settling, InnerWrites, Repeats, Undoing, Verdicts):
    pass
