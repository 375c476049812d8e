# The twin's signatures hold here too.
from peermr.core.plain.intake import Intake as Intake
from peermr.core.plain.intake import PairBatcher as PairBatcher
