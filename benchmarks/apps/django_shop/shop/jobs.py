from resque_pool import job
from shop import receipts

send_receipt = job(queue="q")(receipts.send_receipt)
