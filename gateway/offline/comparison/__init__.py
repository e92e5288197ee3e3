"""The runs of a replay stand side by side, with what each config gives up before what it saves."""

from gateway.offline.comparison.output import report, show
from gateway.offline.comparison.verdicts import verdicts

__all__ = ["report", "show", "verdicts"]
