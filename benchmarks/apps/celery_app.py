import os

import work
from celery import Celery, signals

app = Celery(broker=os.environ["REDIS_URL"])
app.conf.update(task_ignore_result=True)
tiny, stamp = map(app.task, (work.tiny, work.stamp))
signals.worker_process_init.connect(work.ready)
