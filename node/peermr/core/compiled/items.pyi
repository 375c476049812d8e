# The twin's signatures hold here too.
from peermr.core.plain.items import filtered as filtered
from peermr.core.plain.items import flattened as flattened
from peermr.core.plain.items import kept_mask as kept_mask
from peermr.core.plain.items import keyed as keyed
from peermr.core.plain.items import laid_out as laid_out
from peermr.core.plain.items import mapped as mapped
from peermr.core.plain.items import take_items as take_items
from peermr.core.plain.items import transposed as transposed
