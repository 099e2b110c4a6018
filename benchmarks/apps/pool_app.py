import work

from resque_pool import job

tiny, stamp = (job(queue="q")(each) for each in (work.tiny, work.stamp))
