# The twin's signatures hold here too.
from peermr.core.plain.keys import encode_key as encode_key
