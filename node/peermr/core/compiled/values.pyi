# The twin's signatures hold here too.
from peermr.core.plain.values import decode_pairs as decode_pairs
from peermr.core.plain.values import encode_pair as encode_pair
from peermr.core.plain.values import encode_pairs as encode_pairs
