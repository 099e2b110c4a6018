import async_work as work

from resque_pool import job

tiny, stamp, hang = (job(queue="q")(each) for each in (work.tiny, work.stamp, work.hang))
