from twisted.application.service import ServiceMaker

resque_pool = ServiceMaker(
    "resque-pool",
    "resque_pool.cli.tap",
    "Keep a pool of Resque workers running.",
    "resque-pool",
)
