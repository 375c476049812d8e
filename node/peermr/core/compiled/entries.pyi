# The twin's signatures hold here too.
from peermr.core.plain.entries import Values as Values
